"""Which ids unmodified llama.cpp stops on, from a header alone. A test holds this to llama.cpp."""

from collections.abc import Iterator

from gguf import Keys

from ..storage.gguf.reader import Header
from .slots import KNOWN_SPELLINGS, SLOT_KEYS

_SPELLINGS = KNOWN_SPELLINGS | {
    *("<|eot|>", "<|end|>", "<|flush|>", "<|calls|>", "</s>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]"),
    *("<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>"),
    *("[e~[", "<|ifm|im_end|>"),
}
# Each is found by its spelling when its key is absent.
_FILL_IN_THE_MIDDLE = {
    Keys.Tokenizer.FIM_PAD_ID: ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    Keys.Tokenizer.FIM_REP_ID: (
        *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    ),
    Keys.Tokenizer.FIM_SEP_ID: ("<|file_sep|>", "<|plamo:file_separator|>"),
}
_DEFAULT_EOS = {"llama": 2, "gpt2": 11, "t5": 1, "plamo2": 2, "plamo3": 2}
_FLINT_ROLES = {"<|user|>", "<|observation|>"}
_BEAM_MARKER = '<rfl:parameter name="'
_NOTED = _SPELLINGS.union(_FLINT_ROLES, [_BEAM_MARKER], *_FILL_IN_THE_MIDDLE.values())
BY_SPELLING = "llama.cpp's list of spellings"


def llama_cpp_stops(header: Header) -> dict[int, list[str]]:
    """Each id, with why it stops there."""
    tokens = header.get_list(Keys.Tokenizer.LIST, str)
    noted = {text: token for token, text in enumerate(tokens) if text in _NOTED}
    stops: dict[int, list[str]] = {}
    for token, reason in _candidates(header, noted, len(tokens)):
        stops.setdefault(token, []).append(reason)
    spelled = {tokens[token] for token in stops}
    if spelled & {"<|call|>", "<|calls|>"} and spelled & {"<|return|>", "<|flush|>"}:
        stops.pop(noted.get("<|end|>", -1), None)
    if spelled & {"<|tool_response>", "<|plamo:eos|>"} or _BEAM_MARKER in noted:
        stops.pop(noted.get("</s>", -1), None)
    return stops


def _candidates(header: Header, noted: dict[str, int], size: int) -> Iterator[tuple[int, str]]:
    for key in (*SLOT_KEYS, *_FILL_IN_THE_MIDDLE):
        if (token := header.get(key, int)) is not None and 0 <= token < size:
            yield token, key.rpartition(".")[2]
        elif key == Keys.Tokenizer.EOS_ID:
            default = _DEFAULT_EOS.get(header.get(Keys.Tokenizer.MODEL, str) or "", size)
            yield from [(default, "llama.cpp's default EOS")] if default < size else []
        elif found := [noted[text] for text in _FILL_IN_THE_MIDDLE.get(key, ()) if text in noted]:
            yield found[0], BY_SPELLING
    is_flint = header.get(Keys.Tokenizer.PRE, str) == "flint"
    for text, token in noted.items():
        if text in _SPELLINGS or (is_flint and text in _FLINT_ROLES):
            yield token, BY_SPELLING
