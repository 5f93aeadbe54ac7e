"""Have a model write more calibration text, in answer to a fixed set of prompts."""

import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from importlib.resources import files
from itertools import count, cycle

import numpy as np

from ...engine.loading import Loader
from ...eog.slots import stored_stops
from ...measure.encoding import Chunks, CorpusEncoder
from ...measure.runner import require_finite
from ...model.model_file import ModelFile
from ...native.context import BatchToken, Context
from ...native.sampler import Sampler
from ...options.measure import CHUNK_TOKENS
from ...options.running import DeviceOptions
from ...options.sampling import Sampling
from ...report import GlmtoolError, Reporter

_AT_ONCE = 20  # replies that are written together, since a batch reads the weights once
_TEMPERATURE = 0.9


def write_own_text(
    file: ModelFile, chunks: int, devices: DeviceOptions, reporter: Reporter
) -> Chunks:
    """Have the model fill each chunk with prompts, each followed by its own reply."""
    slots = min(chunks, _AT_ONCE)
    loader = Loader(file, devices, reporter, context=slots * CHUNK_TOKENS, parallel=slots)
    written: list[list[int]] = []
    with (
        closing(loader.model()) as model,
        closing(loader.context(model)) as context,
        reporter.steps("Writing calibration text", -(-chunks // slots) * CHUNK_TOKENS) as step,
    ):
        encoder = CorpusEncoder(file, model, parse_special=False)
        prompts, seeds = cycle(_prompt_tokens(encoder)), count()
        stops = {
            *stored_stops(file.header, file.vocab),
            *filter(model.ends_generation, file.vocab.added.values()),
        }
        while len(written) < chunks:
            written += _write_batch(context, prompts, seeds, stops, lambda: step(""))
    return np.array(written[:chunks], np.int32)


def _prompt_tokens(encoder: CorpusEncoder) -> list[list[int]]:
    document = tomllib.loads(files(str(__package__)).joinpath("prompts.toml").read_text("utf-8"))
    declared = {
        name: {"type": "function", "function": {"name": name, **fields}}
        for name, fields in document["tools"].items()
    }
    found = []
    for prompt in document["prompts"]:
        text, tools = prompt["text"], [declared[name] for name in prompt.get("tools", [])]
        try:
            found.append(encoder.conversation([{"role": "user", "content": text}], tools))
        except GlmtoolError:  # it has no template, or one that takes no tools
            tokens = encoder.text(text)
            found.append(tokens if tokens[:1] == encoder.prefix[:1] else encoder.prefix + tokens)
    return found


def _write_batch(
    context: Context,
    prompts: Iterator[list[int]],
    seeds: Iterator[int],
    stops: set[int],
    step: Callable[[], None],
) -> list[list[int]]:
    """Every sequence gains one token a step: its prompt's next, or else a sampled one.

    The engine would read prompts faster, but it sizes its batches by the clock, and the same
    model must always write the same text.
    """
    sequences = [list(next(prompts)) for _ in range(context.slots)]
    with ExitStack() as stack:
        samplings = (Sampling(temperature=_TEMPERATURE, seed=next(seeds)) for _ in sequences)
        samplers = [stack.enter_context(closing(Sampler(context, each, []))) for each in samplings]
        for slot in range(context.slots):
            context.memory.trim(slot, 0)
        for position in range(CHUNK_TOKENS):
            batch = [
                BatchToken(slot, position, tokens[position], len(tokens) == position + 1)
                for slot, tokens in enumerate(sequences)
            ]
            context.decode(batch)
            for slot in (each.slot for each in batch if each.wants_logits):
                require_finite(context.logits_view(slot))
                sequences[slot].append(token := samplers[slot].sample(slot))
                sequences[slot] += next(prompts) if token in stops else []
            step()
    return [tokens[:CHUNK_TOKENS] for tokens in sequences]
