"""Predict from a header which ids unmodified llama.cpp stops on. A test compares the two."""

from collections.abc import Iterator

from gguf import Keys

from ..storage.gguf.reader import Header
from .slots import KNOWN_SPELLINGS, SLOT_KEYS

_SPELLINGS = KNOWN_SPELLINGS | {
    *("<|eot|>", "<|end|>", "<|flush|>", "<|calls|>", "</s>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]"),
    *("<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>"),
    *("[e~[", "<|ifm|im_end|>"),
}
# llama.cpp finds each of these tokens by its spelling when the key is absent.
FILL_IN_THE_MIDDLE = {
    Keys.Tokenizer.FIM_PAD_ID: ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    Keys.Tokenizer.FIM_REP_ID: (
        *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    ),
    Keys.Tokenizer.FIM_SEP_ID: ("<|file_sep|>", "<|plamo:file_separator|>"),
}
_DEFAULT_EOS = {"llama": 2, "gpt2": 11, "t5": 1, "plamo2": 2, "plamo3": 2}
_FLINT_ROLES = {"<|user|>", "<|observation|>"}
_BEAM_MARKER = '<rfl:parameter name="'
_NOTED = _SPELLINGS.union(_FLINT_ROLES, [_BEAM_MARKER], *FILL_IN_THE_MIDDLE.values())


def llama_cpp_stops(header: Header) -> dict[int, list[str]]:
    """Each id that llama.cpp stops on, with the reasons."""
    tokens = header.get_list(Keys.Tokenizer.LIST, str)
    noted = _noted(tokens)
    stops: dict[int, list[str]] = {}
    for token, reason in _by_key(header, len(tokens)):
        stops.setdefault(token, []).append(reason)
    for token in _by_spelling(header, noted, len(tokens)):
        stops.setdefault(token, []).append("llama.cpp's list of spellings")
    spelled = {tokens[token] for token in stops}
    if spelled & {"<|call|>", "<|calls|>"} and spelled & {"<|return|>", "<|flush|>"}:
        stops.pop(noted.get("<|end|>", -1), None)
    if spelled & {"<|tool_response>", "<|plamo:eos|>"} or _BEAM_MARKER in noted:
        stops.pop(noted.get("</s>", -1), None)
    return stops


def stops_by_spelling(header: Header) -> set[int]:
    """The ids that llama.cpp stops on because of their spelling, even if no key names them."""
    tokens = header.get_list(Keys.Tokenizer.LIST, str)
    return llama_cpp_stops(header).keys() & _by_spelling(header, _noted(tokens), len(tokens))


def _noted(tokens: list[str]) -> dict[str, int]:
    return {text: token for token, text in enumerate(tokens) if text in _NOTED}


def _by_key(header: Header, size: int) -> Iterator[tuple[int, str]]:
    for key in (*SLOT_KEYS, *FILL_IN_THE_MIDDLE):
        if (token := header.get(key, int)) is not None and 0 <= token < size:
            yield token, key.rpartition(".")[2]
        elif key == Keys.Tokenizer.EOS_ID:
            default = _DEFAULT_EOS.get(header.get(Keys.Tokenizer.MODEL, str) or "", size)
            yield from [(default, "llama.cpp's default EOS")] if default < size else []


def _by_spelling(header: Header, noted: dict[str, int], size: int) -> Iterator[int]:
    for key, spellings in FILL_IN_THE_MIDDLE.items():
        if (token := header.get(key, int)) is None or not 0 <= token < size:
            yield from [noted[text] for text in spellings if text in noted][:1]
    also = _FLINT_ROLES if header.get(Keys.Tokenizer.PRE, str) == "flint" else ()
    yield from (token for text, token in noted.items() if text in _SPELLINGS or text in also)
