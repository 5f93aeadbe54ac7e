"""Find a checkpoint's tokenizer, tell its kind by content, and make one Vocab of it."""

import codecs
import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gguf import TokenType

from ..report import InputError, NeedsOptionError, OptionError, Reporter, UnsupportedError, some_of
from ..storage.json_text import parse_object
from ..storage.source import Source
from ..storage.text import decode_text, refuse_lfs_pointer
from .draft import VocabDraft
from .pretokenizer import recognise, require_known_to_llama_cpp
from .sentencepiece_model import read_sentencepiece
from .settings import CONFIG_FILE, TokenizerSettings, expecting_layout, read_settings
from .tiktoken_ranks import looks_like_ranks, read_ranks
from .tokenizer_json import added_tokens, is_byte_level_bpe, read_tokenizer_json
from .vocab import SENTENCEPIECE, Vocab, filler

_FILES = ("tokenizer.json", "tokenizer.model")
# llama.cpp joins SentencePiece pieces into any token that they spell, the best score first.
# With this score `eop` cannot come before the pieces of "people".
_ADDED_SCORE = -1e9
_PROMPT_ROLES = ("bos_token", "eos_token")


def has_tokenizer(source: Source) -> bool:
    """True if the source has a tokenizer.json or a tokenizer.model."""
    return any(map(source.has, _FILES))


def is_sentencepiece(source: Source) -> bool:
    """True if the source's tokenizer.model is SentencePiece's, and not tiktoken's."""
    _require_tokenizer(source)
    start = source.read_range(_FILES[1], 0, 256) if source.has(_FILES[1]) else b""
    refuse_lfs_pointer(start, source.describe(_FILES[1]))
    return start.startswith(b"\n")  # protobuf's tag for the first piece


def _require_tokenizer(source: Source) -> None:
    if not has_tokenizer(source):
        raise NeedsOptionError(
            f"{source.location} has no {' or '.join(_FILES)}.",
            "Name a folder or a Hub id that has one, such as the base model, with --tokenizer.",
        )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes half a million objects and no cycles. Collecting would add a third."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_vocab(
    source: Source,
    rows: int,
    reporter: Reporter,
    *,
    borrower: Source | None = None,
    pre_tokenizer: str | None = None,
    appended: Sequence[str] = (),
    unrecognised: str | None = None,
) -> Vocab:
    """The vocabulary of `source`, padded to the embedding's `rows`.

    `borrower` is a fine-tune with no vocabulary file, whose added tokens and roles still count.
    `appended` lists the tokens that a checkpoint's own code adds to a SentencePiece model.
    `unrecognised` is the name to use for a pre-tokenizer that we do not know.
    """
    settings = read_settings(source)
    if borrower:
        settings = read_settings(borrower).over(settings)
    draft, where = _read_draft(source, appended, reporter)
    _add_tokens(draft, settings)
    _check_ids(draft, rows, where)
    ids = {text: token for token, text in draft.tokens.items()}
    for text in settings.special & ids.keys():
        if draft.types.get(ids[text]) != TokenType.UNKNOWN:
            draft.types[ids[text]] = TokenType.CONTROL
    roles = draft.roles | _role_ids(settings, ids, source, reporter)
    splitter = _pre_tokenizer(draft, pre_tokenizer, unrecognised, ids, where)
    if pre_tokenizer is None and unrecognised is None:
        _require_same_ids(draft, settings, splitter, where)

    def adds(role: str, by_default: str | None) -> bool:
        stated = settings.config.get(f"add_{role}")
        return role in roles and bool(
            draft.tokens[roles[role]] == by_default if stated is None else stated
        )

    every_row, unused = range(rows), TokenType.UNUSED
    types = dict.fromkeys(draft.tokens, TokenType.NORMAL) | draft.types
    has_scores = draft.model == SENTENCEPIECE
    return Vocab(
        model=draft.model,
        pre_tokenizer=splitter,
        tokens=[draft.tokens.get(token) or filler(token, ids) for token in every_row],
        types=[types.get(token, unused) for token in every_row],
        scores=[draft.scores.get(token, _ADDED_SCORE) for token in every_row] if has_scores else [],
        merges=draft.merges,
        roles=roles,
        add_bos=adds("bos_token", draft.first_token),
        add_eos=adds("eos_token", draft.last_token),
        add_space_prefix=draft.add_space_prefix,
        nfc=draft.nfc,
    )


def _read_draft(
    source: Source, appended: Sequence[str], reporter: Reporter
) -> tuple[VocabDraft, str]:
    _require_tokenizer(source)
    present = [file for file in _FILES if source.has(file)]
    other_added = []
    for file in present:
        data, where = source.read_bytes(file).removeprefix(codecs.BOM_UTF8), source.describe(file)
        if looks_like_ranks(data):
            draft = read_ranks(data, where)
        elif not (data.lstrip().startswith(b"{") or file.endswith(".json")):
            draft = read_sentencepiece(data, where, appended)
        else:
            document = parse_object(decode_text(data, where), where)
            with expecting_layout(where):
                if is_byte_level_bpe(document):
                    return read_tokenizer_json(document, where, reporter), where
                # A copy of the SentencePiece model, which may know tokens that were added later.
                other_added = added_tokens(document)
            continue
        draft.added += other_added
        return draft, where
    raise UnsupportedError(
        f"{source.describe(present[0])} is not byte-level BPE.",
        "Put the SentencePiece tokenizer.model that it was made from beside it.",
    )


def _add_tokens(draft: VocabDraft, settings: TokenizerSettings) -> None:
    added = [*settings.added, *draft.added]  # where they disagree, the tokenizer's own file wins
    for token in added:
        is_new = draft.tokens.get(token.id) != token.text
        draft.tokens[token.id] = token.text
        if is_new or draft.types.get(token.id) not in (TokenType.UNKNOWN, TokenType.CONTROL):
            draft.types[token.id] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED


def _require_same_ids(
    draft: VocabDraft, settings: TokenizerSettings, name: str, where: str
) -> None:
    """Refuse a tokenizer that alters a text in a way that llama.cpp does not."""
    added = {token.text: token for token in (*settings.added, *draft.added)}
    # Padding and the like are never in a prompt.
    unused = {text for role, text in settings.roles.items() if role not in _PROMPT_ROLES}
    unused -= {settings.roles.get(role) for role in _PROMPT_ROLES}
    stripping = [
        text for text, token in added.items() if token.strips_spaces and text not in unused
    ]
    if stripping or draft.normalises:
        step = f"drops the spaces beside {some_of(stripping)}" if stripping else "normalises text"
        raise NeedsOptionError(
            f"{where} {step}, and llama.cpp does not, so some text would get other ids than in "
            "training.",
            f"To convert it all the same, pass --pre-tokenizer {name}.",
        )


def _check_ids(draft: VocabDraft, rows: int, where: str) -> None:
    outside = sorted(token for token in draft.tokens if not 0 <= token < rows)
    if outside:
        names = some_of([f"{token} ({draft.tokens[token]})" for token in outside])
        raise NeedsOptionError(
            f"The model has {rows:,} embedding rows, and {where} has tokens beyond them: {names}.",
            "Resize the model's embeddings, or name the tokenizer that it was trained with in "
            "--tokenizer.",
        )
    if repeated := [text for text, count in Counter(draft.tokens.values()).items() if count > 1]:
        raise InputError(
            f"{where} and its added tokens give more than one id to {some_of(repeated)}, which "
            "llama.cpp cannot load.",
            "Use the tokenizer files of one checkpoint only.",
        )


def _role_ids(
    settings: TokenizerSettings, ids: dict[str, int], source: Source, reporter: Reporter
) -> dict[str, int]:
    for role, text in settings.roles.items():
        if text not in ids:
            reporter.warning(
                f"{source.describe(CONFIG_FILE)} names {text!r} as its {role}, which is not in "
                "the vocabulary. It is left out."
            )
    return {role: ids[text] for role, text in settings.roles.items() if text in ids}


def _pre_tokenizer(
    draft: VocabDraft, named: str | None, unrecognised: str | None, ids: dict[str, int], where: str
) -> str:
    if draft.model == SENTENCEPIECE:
        if named not in (None, "default"):
            raise OptionError(f"{where} is SentencePiece, which takes no --pre-tokenizer {named}.")
        return "default"
    if named is not None:
        require_known_to_llama_cpp(named)
        return named
    return recognise(draft, "[gMASK]" in ids or "<|observation|>" in ids, where, unrecognised)
