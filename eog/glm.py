"""The tokens that end a turn in every GLM, and those that never do."""

from gguf import TokenType

from ..vocab import Vocab

EOS = "<|endoftext|>"
# A GLM turn ends with the next role's marker. Only GLM has both of these.
ROLE_MARKERS = {
    "<|user|>": "GLM's marker for the user's turn",
    "<|observation|>": "GLM's marker for a tool's result",
}
_NEVER_STOPS = ("[gMASK]", "<sop>", "<|assistant|>", "<think>", "</think>", "<tool_call>")
_GLM_4_STOP_IDS = (151329, 151336, 151338)  # often copied to GLM-5, where they are ordinary text


def is_glm_vocabulary(vocab: Vocab) -> bool:
    """True if the vocabulary has all of GLM's role markers."""
    return all(marker in vocab.tokens for marker in (*ROLE_MARKERS, "<|assistant|>"))


def never_stops(vocab: Vocab) -> dict[int, str]:
    """The ids that a GLM must not stop on, each with a clause that says why."""
    markers = (vocab.added[name] for name in _NEVER_STOPS if name in vocab.added)
    plain = (t for t in _GLM_4_STOP_IDS if vocab.types[t : t + 1] == [TokenType.NORMAL])
    wrong = dict.fromkeys(markers, "which ends no turn")
    return wrong | dict.fromkeys(plain, "which is ordinary text in this vocabulary")
