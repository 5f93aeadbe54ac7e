"""The tokens, their types, and how text is split into them."""

import re
from collections import Counter
from collections.abc import Mapping

from gguf import GGUFValueType, Keys, TokenType

from ...convert.families.parts.decoder import MAX_VOCAB
from ...markup.syntax import looks_like_marker
from ...modelfile.model_file import Changes
from ...report import excerpt, some_of
from ...storage.gguf.header import Typed, int32s, strings
from ...vocab import Vocab
from ...vocab.bpe import derive_merges
from ...vocab.vocab import BYTE_LEVEL, filler
from ..findings import WITH_SOURCE, Fault, Faults, Subject, rule

_KEYS = Keys.Tokenizer
_WHOLE = (TokenType.CONTROL, TokenType.USER_DEFINED)
_GLM_SPLITTERS = ("glm4", "glm5", "chatglm-bpe")
_GLM_CONTROLS = (
    *("<|endoftext|>", "[gMASK]", "<sop>"),
    *("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"),
)
_GLM_TAGS = re.compile(r"</?(think|tool_call|arg_key|arg_value)>")
_ROLE_MARKER = re.compile(r"<\|\w{1,64}\|>")
_LONGEST_TOKEN = 4096


def _source_vocab(subject: Subject) -> Vocab | None:
    return subject.reference and subject.reference.vocab


def _labels(subject: Subject, ids: Mapping[int, object]) -> str:
    return some_of([subject.vocab.label(token) for token in ids])


@rule("vocabulary-size", "error", "Convert it again.")
def vocabulary_size(subject: Subject) -> Faults:
    """There are not as many tokens as the embedding has rows. Unused ones are added or removed."""
    vocab, rows, size = subject.vocab, subject.rows, len(subject.vocab.tokens)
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
    if scores := subject.header.get_list(_KEYS.SCORES, float):
        changes[_KEYS.SCORES] = Typed(GGUFValueType.FLOAT32, scores[:rows] + [-1e9] * len(added))
    if subject.value(Keys.LLM.VOCAB_SIZE) is not None:
        changes[subject.key(Keys.LLM.VOCAB_SIZE)] = Typed(GGUFValueType.UINT32, rows)
    yield Fault(evidence, changes)


@rule("tokens-differ", "error")
def tokens_differ(subject: Subject) -> Faults:
    """Some tokens are not the source's, as when a fine-tune's added tokens were lost."""
    if (theirs := _source_vocab(subject)) is None or not (tokens := subject.vocab.tokens):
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
def token_repeated(subject: Subject) -> Faults:
    """Two tokens have one spelling, on which llama.cpp aborts."""
    tokens = subject.vocab.tokens
    if len(set(tokens)) < len(tokens):
        repeated = [excerpt(text) for text, n in Counter(tokens).items() if text and n > 1]
        yield from [Fault(f"More than one id spells {some_of(repeated)}.")] if repeated else []


@rule("token-types", "error", WITH_SOURCE)
def token_types(subject: Subject) -> Faults:
    """A marker is typed as ordinary text, so prompts spell it in pieces. Or a tag such as
    `<think>` is typed as a control token, so servers hide it. Or the list has the wrong length."""
    vocab, theirs = subject.vocab, _source_vocab(subject)
    size, stored = len(vocab.tokens), subject.header.get_list(_KEYS.TOKEN_TYPE, int)
    if stored and len(stored) != size:
        changes = theirs and {_KEYS.TOKEN_TYPE: int32s(theirs.types[:size])}
        yield Fault(f"It has {len(stored):,} types for {size:,} tokens.", changes)
        return
    types = stored or [TokenType.NORMAL] * size
    wanted = {t: k for t, k in _wanted_types(subject, theirs).items() if t < size}
    split = {token: kind for token, kind in wanted.items() if types[token] not in _WHOLE}
    hidden = {
        token: kind
        for token, kind in wanted.items()
        if kind == TokenType.USER_DEFINED
        and types[token] == TokenType.CONTROL
        and _GLM_TAGS.fullmatch(vocab.tokens[token])
    }
    if right := split | hidden:
        told = [f"{_labels(subject, split)} should be matched whole"] if split else []
        told += [f"{_labels(subject, hidden)} should not be hidden"] if hidden else []
        retyped = int32s(right.get(token, kind) for token, kind in enumerate(types))
        yield Fault(f"Token {', and '.join(told)}.", {_KEYS.TOKEN_TYPE: retyped})


def _wanted_types(subject: Subject, theirs: Vocab | None) -> dict[int, int]:
    if theirs:
        # Converters disagree on added tokens that are plain words or spaces, to no effect.
        added = theirs.added.items()
        return {t: theirs.types[t] for text, t in added if looks_like_marker(text) or "[" in text}
    written = _ROLE_MARKER.findall(subject.template.source if subject.template else "")
    is_glm = subject.has_glm_vocabulary
    controls = {*written, *(_GLM_CONTROLS if is_glm else ())}
    vocab = subject.vocab
    found = {t: TokenType.CONTROL for t, text in enumerate(vocab.tokens) if text in controls}
    tags = (t for text, t in vocab.control.items() if is_glm and _GLM_TAGS.fullmatch(text))
    return {**found, **dict.fromkeys(tags, TokenType.USER_DEFINED)}


@rule("token-id-range", "error")
def token_id_range(subject: Subject) -> Faults:
    """A key such as `eos_token_id` names an id that the vocabulary lacks."""
    size, changes, told = len(subject.vocab.tokens), {}, []
    for key, entry in subject.header.metadata.items() if size else ():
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
def merges_missing(subject: Subject) -> Faults:
    """A BPE vocabulary has no merges, so llama.cpp cannot load it. Without a source they are
    derived from the tokens' order, which is exact for GLM."""
    vocab, header, theirs = subject.vocab, subject.header, _source_vocab(subject)
    needs_merges = vocab.model == BYTE_LEVEL and header.get(_KEYS.PRE, str) != "kimi-k2"
    if not (needs_merges and vocab.tokens) or subject.first_merge is not None:
        return
    merges, caveat = theirs.merges if theirs else _derived(vocab), None
    if not (theirs or subject.has_glm_vocabulary):
        caveat = (
            "The merges were derived from the tokens' order, so some text may be split otherwise "
            "than in training. --source gives the model's own."
        )
    changes = {_KEYS.MERGES: strings(merges)} if merges else None
    yield Fault("Its BPE vocabulary has no merges.", changes, caveat=caveat)


def _derived(vocab: Vocab) -> list[str]:
    types = vocab.types or [TokenType.NORMAL] * len(vocab.tokens)
    ranks = {
        text: token
        for token, (text, kind) in enumerate(zip(vocab.tokens, types, strict=False))
        if kind == TokenType.NORMAL and 0 < len(text) <= _LONGEST_TOKEN
    }
    return derive_merges(ranks) if ranks else []


@rule("merges-differ", "warning")
def merges_differ(subject: Subject) -> Faults:
    """The merges are not the source's, so some text may be split otherwise."""
    theirs = _source_vocab(subject)
    ours = subject.header.get_list(_KEYS.MERGES, str) if theirs else []
    if ours and theirs and theirs.merges and ours != theirs.merges:
        pairs = enumerate(zip(ours, theirs.merges, strict=False))
        first = next((n for n, (a, b) in pairs if a != b), min(len(ours), len(theirs.merges)))
        yield Fault(
            f"Its {len(ours):,} merges differ from the source's {len(theirs.merges):,}, first at "
            f"{first:,}.",
            {_KEYS.MERGES: strings(theirs.merges)},
        )


@rule("pre-tokenizer", "error", WITH_SOURCE)
def pre_tokenizer(subject: Subject) -> Faults:
    """A GLM vocabulary names another model's way of splitting text. It is a warning if another
    BPE vocabulary names none."""
    named, theirs = subject.header.get(_KEYS.PRE, str), _source_vocab(subject)
    is_glm = subject.has_glm_vocabulary
    if subject.vocab.model != BYTE_LEVEL or named in _GLM_SPLITTERS or (named and not is_glm):
        return
    right = theirs.pre_tokenizer if theirs else _GLM_SPLITTERS[0] if is_glm else None
    if right is None or right != named:
        changes: Changes | None = {_KEYS.PRE: right} if right not in (None, "default") else None
        found = f"is {excerpt(named)}" if named else "is absent"
        yield Fault(f"{_KEYS.PRE} {found}.", changes, is_doubtful=not is_glm)


RULES = (
    *(vocabulary_size, tokens_differ, token_repeated, token_types, token_id_range),
    *(merges_missing, merges_differ, pre_tokenizer),
)
