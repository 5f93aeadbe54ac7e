"""llama.cpp's sampler chain, in its usual order."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..options.sampling import RANDOM_SEED, Sampling, with_defaults
from ..report import LlamaError
from .context import Context
from .libllama import backend
from .shortlist import shortlist

_LEAST_TEMPERATURE = 1e-6  # dividing by less can overflow
_CANDIDATE = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])  # llama_token_data


_LLAMA_CPP_DEFAULTS = Sampling(
    temperature=0.8,
    top_k=40,
    top_p=0.95,
    min_p=0.05,
    typical_p=1.0,
    repeat_penalty=1.0,
    repeat_last_n=64,
    presence_penalty=0.0,
    frequency_penalty=0.0,
    dry_multiplier=0.0,
    dry_base=1.75,
    dry_allowed_length=2,
    dry_penalty_last_n=64,
    dry_sequence_breakers=("\n", ":", '"', "*"),
    seed=-1,
)


def _candidates_needed(chosen: Sampling, window: int) -> int | None:
    """How many of the highest logits the sampler can choose among. None if it can choose any."""
    kept = 1 if (chosen.temperature or 0) < _LEAST_TEMPERATURE else chosen.top_k
    repeat = (chosen.repeat_penalty or 1) - 1
    penalties = [repeat, chosen.presence_penalty, chosen.frequency_penalty]
    if not kept or any(penalty and penalty < 0 for penalty in penalties):  # these raise logits
        return None
    return kept + window * any([*penalties, chosen.dry_multiplier])


def _window(last_n: int | None, context: Context) -> int:
    return context.size if last_n is None or last_n < 0 else min(last_n, context.size)


def _dry_sampler(chosen: Sampling, window: int, context: Context) -> Any:
    breakers = [text.encode(errors="replace") for text in chosen.dry_sequence_breakers or ()]
    is_base_valid = (chosen.dry_base or 0) >= 1  # llama-server takes any other for the default
    return backend().llama_sampler_init_dry(
        backend().llama_model_get_vocab(context.model.pointer),
        chosen.dry_multiplier,
        chosen.dry_base if is_base_valid else _LLAMA_CPP_DEFAULTS.dry_base,
        chosen.dry_allowed_length,
        window,
        (ctypes.c_char_p * len(breakers))(*breakers),
        len(breakers),
    )


class Sampler:
    """Chooses the tokens of one reply, and remembers them for the penalties."""

    def __init__(self, context: Context, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._context = context
        self._api = api = backend()
        chosen = with_defaults(sampling, _LLAMA_CPP_DEFAULTS)
        assert chosen.seed is not None
        window = _window(chosen.repeat_last_n, context)
        steps = [
            api.llama_sampler_init_penalties(
                context.model.vocab_size,
                window,
                chosen.repeat_penalty,
                chosen.frequency_penalty,
                chosen.presence_penalty,
            )
        ]
        if chosen.dry_multiplier:
            dry_window = _window(chosen.dry_penalty_last_n, context)
            steps.append(_dry_sampler(chosen, dry_window, context))
            window = max(window, dry_window)
        if (chosen.temperature or 0) < _LEAST_TEMPERATURE:
            steps.append(api.llama_sampler_init_greedy())
        else:
            steps += [
                api.llama_sampler_init_top_k(chosen.top_k),
                api.llama_sampler_init_typical(chosen.typical_p, 1),
                api.llama_sampler_init_top_p(chosen.top_p, 1),
                api.llama_sampler_init_min_p(chosen.min_p, 1),
                api.llama_sampler_init_temp(chosen.temperature),
                api.llama_sampler_init_dist(chosen.seed & RANDOM_SEED),
            ]
        self._needed = _candidates_needed(chosen, window)
        self._candidates = np.zeros(context.model.vocab_size, _CANDIDATE)
        self._ids, self._logits = self._candidates["id"], self._candidates["logit"]
        self._data = self._candidates.ctypes.data_as(api.llama_token_data_p)
        self._chain = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        for step in steps:
            api.llama_sampler_chain_add(self._chain, step)
        for token in prompt[max(len(prompt) - window, 0) :]:
            if token >= 0:  # not an image's row
                self.accept(token)

    def logits(self, index: int) -> np.ndarray:
        """Return the logits that `sample` will choose from. They may be changed in place."""
        return self._context.logits_view(index)

    def sample(self, index: int, allowed: np.ndarray | None = None) -> int:
        """Choose a token from the logits of one entry of the last batch, and remember it."""
        api, logits = self._api, self._context.logits_view(index)
        # Forbidden tokens are left out, since some samplers turn minus infinity into NaN.
        ids = shortlist(logits, self._needed, allowed)
        if ids is None:
            return api.llama_sampler_sample(self._chain, self._context.pointer, index)
        if not (count := ids.size):
            raise LlamaError("No token of the model is allowed at this point of the reply.")
        self._ids[:count], self._logits[:count] = ids, logits[ids]
        array = api.llama_token_data_array(self._data, count, -1, False)
        api.llama_sampler_apply(self._chain, array)
        self.accept(token := array.data[array.selected].id)
        return token

    def accept(self, token: int) -> None:
        """Remember a token, for the penalties."""
        self._api.llama_sampler_accept(self._chain, token)

    def close(self) -> None:
        if self._chain:
            self._api.llama_sampler_free(self._chain)
            self._chain = None
