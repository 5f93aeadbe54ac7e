"""Write tokens' scores in the shape of chat completions, and in the older one of completions."""

from collections.abc import Callable, Iterable, Sequence

from ....engine.scores import Score
from ..dialect import Json

Pieces = Callable[[int], bytes]

_INSIDE_CHARACTER = bytes(range(0x80, 0xC0))


def chat_logprobs(scores: Iterable[Score], piece: Pieces) -> Json:
    """Write scores as the `logprobs` of a chat completion."""

    def entry(token: int, logprob: float) -> Json:
        return {"token": _label(piece(token)), "logprob": logprob, "bytes": list(piece(token))}

    content = [
        {**entry(token, logprob), "top_logprobs": [entry(*pair) for pair in likeliest]}
        for token, logprob, likeliest in scores
    ]
    return {"content": content, "refusal": None}


class TextLogprobs:
    """Writes the scores of one completion, part by part, and keeps count of its characters."""

    def __init__(self, piece: Pieces, offset: int) -> None:
        self._piece, self._offset = piece, offset

    def part(self, scores: Sequence[Score | int]) -> Json:
        """Write the next scores. A bare id is a prompt's first token, which nothing predicts."""
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for each in scores:
            token, logprob, likeliest = (each, None, ()) if isinstance(each, int) else each
            table = self._table(likeliest, token, logprob)
            row = (self._label(token), logprob, table, self._offset)
            for column, value in zip(columns.values(), row, strict=True):
                column.append(value)
            self._offset += len(self._piece(token).translate(None, _INSIDE_CHARACTER))
        return columns

    def _table(
        self, likeliest: Sequence[tuple[int, float]], token: int, logprob: float | None
    ) -> dict[str, float] | None:
        """As in OpenAI's API, the token itself is always there."""
        if logprob is None:
            return None
        table: dict[str, float] = {}
        for other, value in (*likeliest, (token, logprob)):
            table.setdefault(self._label(other), value)
        return table

    def _label(self, token: int) -> str:
        return _label(self._piece(token))


def _label(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
