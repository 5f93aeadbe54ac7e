"""Find a model's stop tokens. Each rule yields ids with a reason, and the set is their union."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..markup.templates.template import Template, TemplateError
from ..report import InputError, NeedsOptionError, OptionError, Quiet, Reporter, excerpt
from ..vocab import Vocab
from . import glm
from .probes import inside_turn, turn_enders

_IdsWithReasons = Iterator[tuple[int, str]]

# In harmony, Llama 3 and Gemma 4, a tool call has a stop token of its own.
_CALL_TERMINATORS = ("<|call|>", "<|eom_id|>", "<|tool_response>")


@dataclass(frozen=True)
class StopToken:
    """A token that ends generation, and the reasons why it does."""

    id: int
    text: str
    reasons: tuple[str, ...]


def find_stop_tokens(
    vocab: Vocab,
    template: Template | None,
    configs: Mapping[str, Mapping[str, Any]],
    reporter: Reporter,
    chosen: Sequence[str | int] = (),
    *,
    with_eos: bool = True,
) -> list[StopToken]:
    """The stop set, with the tokenizer's EOS first. `configs` maps a file's path to its JSON."""
    found = [*(_from_tokenizer(vocab) if with_eos else ()), *_from_glm_roles(vocab)]
    found += [(find_token(vocab, token, "--eog"), "--eog") for token in chosen]
    if template:
        found += _from_template(vocab, template, Quiet() if chosen else reporter)
    for where, config in configs.items():
        found += _from_config(vocab, config, where, reporter)
    reasons: dict[int, dict[str, None]] = {}
    for token, reason in found:
        reasons.setdefault(token, {})[reason] = None
    return [StopToken(token, vocab.tokens[token], tuple(why)) for token, why in reasons.items()]


def require_end_of_turn(template: Template) -> None:
    """Refuse a template that cannot be rendered to show what ends a turn."""
    try:
        turn_enders(template)
    except TemplateError as error:
        raise NeedsOptionError(
            f"{error} So its end of turn is unknown.",
            "Name that token with --eog, or give another template with --chat-template.",
        ) from error


def evident_stops(vocab: Vocab, template: Template | None) -> list[StopToken]:
    """The stop tokens that a GGUF's template and vocabulary call for, whatever its keys say."""
    stops = find_stop_tokens(vocab, template, {}, Quiet(), with_eos=False)
    if glm.EOS in vocab.added and glm.is_glm_vocabulary(vocab):
        return [StopToken(vocab.added[glm.EOS], glm.EOS, ("GLM's EOS",)), *stops]
    return stops


def source_stops(
    vocab: Vocab,
    roles: Mapping[str, int | str],
    template: Template | None,
    configs: Mapping[str, Mapping[str, Any]],
) -> list[StopToken]:
    """A checkpoint's stop tokens in a GGUF's vocabulary. `roles` gives ids or spellings."""
    ids = {}
    for role, token in roles.items():
        if isinstance(token, int) and token < len(vocab.tokens):
            ids[role] = token
        elif isinstance(token, str) and token in vocab.tokens:
            ids[role] = vocab.tokens.index(token)
    vocab = replace(vocab, roles=ids)
    template = template and replace(template, control=vocab.control, variables=vocab.role_spellings)
    return find_stop_tokens(vocab, template, configs, Quiet())


def find_token(vocab: Vocab, token: str | int, option: str) -> int:
    """The id for a spelling or an id that the user gave with `option`."""
    if isinstance(token, str) and token.isascii() and token.isdecimal():
        token = int(token)
    if isinstance(token, str) and token in vocab.tokens:
        token = vocab.tokens.index(token)
    if isinstance(token, str) or not 0 <= token < len(vocab.tokens):
        raise OptionError(
            f"{option} {excerpt(token)} is no token of this vocabulary.",
            f"Give a token's exact spelling, or an id below {len(vocab.tokens)}.",
        )
    return token


def _from_tokenizer(vocab: Vocab) -> _IdsWithReasons:
    if "eos_token" in vocab.roles:
        yield vocab.roles["eos_token"], "the tokenizer's EOS"


def _from_glm_roles(vocab: Vocab) -> _IdsWithReasons:
    if glm.ROLE_MARKERS.keys() <= vocab.added.keys():
        yield from ((vocab.added[name], reason) for name, reason in glm.ROLE_MARKERS.items())


def _from_template(vocab: Vocab, template: Template, reporter: Reporter) -> _IdsWithReasons:
    try:
        enders = turn_enders(template)
    except TemplateError as error:
        reporter.warning(f"{error} Its end of turn may be missing from the stop tokens.")
        enders = []
    inside = inside_turn(template) if enders else set()
    yield from ((token, "the template's end of turn") for token in enders if token not in inside)
    for name in _CALL_TERMINATORS:
        if name in vocab.added and name in template.source:
            yield vocab.added[name], "the template's end of a tool call"


def _from_config(
    vocab: Vocab, config: Mapping[str, Any], where: str, reporter: Reporter
) -> _IdsWithReasons:
    values = {"eos_token_id": config.get("eos_token_id")}
    if isinstance(nested := config.get("text_config"), dict):
        values["text_config.eos_token_id"] = nested.get("eos_token_id")
    for key, value in values.items():
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if any(type(token) is not int for token in ids):
            raise InputError(
                f"{key} in {where} must be an integer or a list of integers, "
                f"and is {excerpt(value)}."
            )
        for token in ids:
            if token >= len(vocab.tokens):
                raise InputError(
                    f"{key} in {where} has {token}, and the vocabulary ends at "
                    f"{len(vocab.tokens) - 1}.",
                    "Correct it, or use the model's own tokenizer.",
                )
            if token < 0:  # some trainers write -1 for "none"
                reporter.notice(f"{key} in {where} has {token}, which is no token. It is ignored.")
            else:
                yield token, f"{key} in {where.rpartition('/')[2]}"
