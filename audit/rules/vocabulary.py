"""Rules about the tokens, their types, and how text is split into them."""

import re
from collections import Counter
from collections.abc import Mapping

from gguf import GGUFValueType, Keys, TokenType

from ...convert.read.families.parts.decoder import MAX_VOCAB
from ...markup.formats.syntax import looks_like_marker
from ...model.model_file import Changes
from ...report import excerpt, some_of
from ...storage.gguf.header import Typed, int32s, strings
from ...vocab import Vocab
from ...vocab.bpe import derive_merges
from ...vocab.vocab import BYTE_LEVEL, filler
from ..findings import WITH_SOURCE, CheckedModel, Fault, Faults, rule
from ..values import first_difference

_KEYS = Keys.Tokenizer
_WHOLE = (TokenType.CONTROL, TokenType.USER_DEFINED)
_GLM_SPLITTERS = ("glm4", "glm5", "chatglm-bpe")
_GLM_CONTROLS = (
    *("<|endoftext|>", "[gMASK]", "<sop>"),
    *("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"),
)
_GLM_TAGS = re.compile(r"</?(think|tool_call|arg_key|arg_value)>")
ROLE_MARKER = re.compile(r"<\|\w{1,64}\|>")
_LONGEST_TOKEN = 4096


def _source_vocab(model: CheckedModel) -> Vocab | None:
    return model.reference and model.reference.vocab


def _labels(model: CheckedModel, ids: Mapping[int, object]) -> str:
    return some_of([model.vocab.label(token) for token in ids])


@rule("vocabulary-size", "error", "Convert it again.")
def vocabulary_size(model: CheckedModel) -> Faults:
    """The number of tokens differs from the number of the embedding's rows. `repair` adds or
    removes unused tokens."""
    vocab, rows, size = model.vocab, model.rows, len(model.vocab.tokens)
    if size in (0, rows):
        return
    evidence = f"It has {size:,} tokens, and its embedding has {rows:,} rows."
    if rows > MAX_VOCAB or set(vocab.types[rows:] or [None] * (size - rows)) - {TokenType.UNUSED}:
        yield Fault(evidence)
        return
    taken, added = set(vocab.tokens), range(size, rows)
    changes = {_KEYS.LIST: strings(vocab.tokens[:rows] + [filler(n, taken) for n in added])}
    if vocab.types:
        changes[_KEYS.TOKEN_TYPE] = int32s(vocab.types[:rows] + [TokenType.UNUSED] * len(added))
    if scores := model.header.get_list(_KEYS.SCORES, float):
        changes[_KEYS.SCORES] = Typed(GGUFValueType.FLOAT32, scores[:rows] + [-1e9] * len(added))
    if model.value(Keys.LLM.VOCAB_SIZE) is not None:
        changes[model.key(Keys.LLM.VOCAB_SIZE)] = Typed(GGUFValueType.UINT32, rows)
    yield Fault(evidence, changes)


@rule("tokens-differ", "error")
def tokens_differ(model: CheckedModel) -> Faults:
    """Some tokens are not the source's, as when a fine-tune's added tokens were lost."""
    if (theirs := _source_vocab(model)) is None or not (tokens := model.vocab.tokens):
        return
    wrong = {
        token: text
        for token, (text, ours) in enumerate(zip(theirs.tokens, tokens, strict=False))
        if text != ours and theirs.types[token] != TokenType.UNUSED
    }
    if wrong:
        told = [f"{t} is {excerpt(tokens[t])}, not {excerpt(text)}" for t, text in wrong.items()]
        renamed = strings(wrong.get(token, text) for token, text in enumerate(tokens))
        yield Fault(f"Token {some_of(told, 3)}.", {_KEYS.LIST: renamed})


@rule("token-repeated", "error", WITH_SOURCE)
def token_repeated(model: CheckedModel) -> Faults:
    """Two tokens have the same spelling, which makes llama.cpp abort."""
    tokens = model.vocab.tokens
    if len(set(tokens)) < len(tokens):
        repeated = [excerpt(text) for text, n in Counter(tokens).items() if text and n > 1]
        yield from [Fault(f"More than one id spells {some_of(repeated)}.")] if repeated else []


@rule("token-types", "error", WITH_SOURCE)
def token_types(model: CheckedModel) -> Faults:
    """A marker is typed as ordinary text, so prompts spell it in pieces. Or a tag such as
    `<think>` is typed as a control token, so servers hide it. Or the list has the wrong length."""
    vocab, theirs = model.vocab, _source_vocab(model)
    size, stored = len(vocab.tokens), model.header.get_list(_KEYS.TOKEN_TYPE, int)
    if stored and len(stored) != size:
        changes = theirs and {_KEYS.TOKEN_TYPE: int32s(theirs.types[:size])}
        yield Fault(f"It has {len(stored):,} types for {size:,} tokens.", changes)
        return
    types = stored or [TokenType.NORMAL] * size
    wanted = {t: k for t, k in _wanted_types(model, theirs).items() if t < size}
    split = {token: kind for token, kind in wanted.items() if types[token] not in _WHOLE}
    hidden = {
        token: kind
        for token, kind in wanted.items()
        if kind == TokenType.USER_DEFINED
        and types[token] == TokenType.CONTROL
        and _GLM_TAGS.fullmatch(vocab.tokens[token])
    }
    if right := split | hidden:
        told = [f"{_labels(model, split)} should be matched whole"] if split else []
        told += [f"{_labels(model, hidden)} should not be hidden"] if hidden else []
        retyped = int32s(right.get(token, kind) for token, kind in enumerate(types))
        yield Fault(f"Token {', and '.join(told)}.", {_KEYS.TOKEN_TYPE: retyped})


def _wanted_types(model: CheckedModel, theirs: Vocab | None) -> dict[int, int]:
    if theirs:
        # Converters disagree on added tokens that are plain words or spaces, harmlessly.
        added = theirs.added.items()
        return {t: theirs.types[t] for text, t in added if looks_like_marker(text) or "[" in text}
    written = ROLE_MARKER.findall(model.template.source if model.template else "")
    is_glm = model.has_glm_vocabulary
    controls = {*written, *(_GLM_CONTROLS if is_glm else ())}
    vocab = model.vocab
    found = {t: TokenType.CONTROL for t, text in enumerate(vocab.tokens) if text in controls}
    tags = (t for text, t in vocab.control.items() if is_glm and _GLM_TAGS.fullmatch(text))
    return {**found, **dict.fromkeys(tags, TokenType.USER_DEFINED)}


@rule("token-id-range", "error")
def token_id_range(model: CheckedModel) -> Faults:
    """A key such as `eos_token_id` names an id that the vocabulary lacks."""
    size, changes, told = len(model.vocab.tokens), {}, []
    for key, entry in model.header.metadata.items() if size else ():
        if re.fullmatch(r"tokenizer\.ggml\.\w+_token_ids?", key):
            ids = entry.value if isinstance(entry.value, list) else [entry.value]
            if outside := [t for t in ids if type(t) is int and not 0 <= t < size]:
                kept = [token for token in ids if token not in outside]
                changes[key] = Typed(entry.type, kept) if kept else None
                told.append(f"{key} has {outside[0]}")
    if changes:
        evidence = f"{some_of(told)}, and the vocabulary ends at {size - 1}."
        yield Fault(evidence, changes, is_doubtful=_KEYS.EOS_ID not in changes)


@rule("merges-missing", "error", WITH_SOURCE)
def merges_missing(model: CheckedModel) -> Faults:
    """A BPE vocabulary has no merges, so llama.cpp cannot load it. For GLM, `repair` needs no
    source, since they follow from the tokens' order."""
    vocab, header, theirs = model.vocab, model.header, _source_vocab(model)
    needs_merges = vocab.model == BYTE_LEVEL and header.get(_KEYS.PRE, str) != "kimi-k2"
    if not (needs_merges and vocab.tokens) or model.first_merge is not None:
        return
    merges = theirs.merges if theirs else model.has_glm_vocabulary and _derived(vocab)
    changes = {_KEYS.MERGES: strings(merges)} if merges else None
    yield Fault("Its BPE vocabulary has no merges.", changes)


def _derived(vocab: Vocab) -> list[str]:
    types = vocab.types or [TokenType.NORMAL] * len(vocab.tokens)
    ranks = {
        text: token
        for token, (text, kind) in enumerate(zip(vocab.tokens, types, strict=False))
        if kind == TokenType.NORMAL and 0 < len(text) <= _LONGEST_TOKEN
    }
    return derive_merges(ranks) if ranks else []


@rule("merges-differ", "warning")
def merges_differ(model: CheckedModel) -> Faults:
    """The merges are not the source's, so some text may be split differently."""
    theirs = _source_vocab(model)
    ours = model.header.get_list(_KEYS.MERGES, str) if theirs else []
    if ours and theirs and theirs.merges and ours != theirs.merges:
        first = first_difference(ours, theirs.merges)
        yield Fault(
            f"Its {len(ours):,} merges differ from the source's {len(theirs.merges):,}, first at "
            f"{first:,}.",
            {_KEYS.MERGES: strings(theirs.merges)},
        )


@rule("pre-tokenizer", "error", WITH_SOURCE)
def pre_tokenizer(model: CheckedModel) -> Faults:
    """A GLM vocabulary names another model's pre-tokenizer, so text is split wrongly. It is a
    warning if another family's BPE vocabulary names none."""
    named, theirs = model.header.get(_KEYS.PRE, str), _source_vocab(model)
    is_glm = model.has_glm_vocabulary
    if model.vocab.model != BYTE_LEVEL or named in _GLM_SPLITTERS or (named and not is_glm):
        return
    right = theirs.pre_tokenizer if theirs else _GLM_SPLITTERS[0] if is_glm else None
    if right is None or right != named:
        changes: Changes | None = {_KEYS.PRE: right} if right not in (None, "default") else None
        found = f"is {excerpt(named)}" if named else "is absent"
        yield Fault(f"{_KEYS.PRE} {found}.", changes, is_doubtful=not is_glm)
