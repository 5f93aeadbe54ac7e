"""Carry a message's images through its template, and find their places in the prompt."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

PICTURES = "glmtool.pictures"
"""A checked message's field: each picture, after its offset in the content."""
MAX_PICTURES = 64


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, as the projector lays it out in a prompt."""

    data: bytes
    digest: bytes
    ids: Sequence[int]
    """The projector's own markers, and a negative id for each of the image's rows."""
    tiles: tuple[tuple[int, int], ...]
    """For each part that is encoded alone: its number of rows, and of positions."""


See = Callable[[str], Picture]
"""Turns an image's URL into a picture, or raises the reason why it cannot."""


def image_part(url: str) -> dict[str, Any]:
    """Return an image as a part of a message, in OpenAI's shape."""
    return {"type": "image_url", "image_url": {"url": url}}


def image_url_of(part: object) -> str | None:
    """Return the URL in a part of a message, or None if the part is no image."""
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return url
    return None


class ImageMarks:
    """Stands a mark in for each picture of one conversation while it is rendered."""

    def __init__(self, mark: str, placeholder: str | None) -> None:
        """`placeholder` is what the template writes for an image, if it takes one."""
        self._mark, self._placeholder = mark, placeholder
        self._pictures: list[Picture] = []

    def marked(self, message: dict[str, Any]) -> dict[str, Any]:
        """Put a mark in a message's content for each of its images."""
        if PICTURES not in message:
            return message
        message, pieces, start = dict(message), [], 0
        for offset, picture in message.pop(PICTURES):
            label = f"{self._mark}{len(self._pictures)}{self._mark}"
            pieces += [message["content"][start:offset], label]
            self._pictures.append(picture)
            start = offset
        return {**message, "content": "".join([*pieces, message["content"][start:]])}

    def as_parts(self, message: dict[str, Any]) -> dict[str, Any]:
        """Give a user's images to the template as such, since it may space them in its own way."""
        if not (
            self._placeholder and message["role"] == "user" and self._mark in message["content"]
        ):
            return message
        first, *rest = re.split(rf"(?={self._mark}\d+{self._mark})", message["content"])
        parts = [{"type": "text", "text": first}] if first else []
        for text in rest:
            parts += [{"type": "image"}, {"type": "text", "text": text}]
        return {**message, "content": parts}

    def without_placeholders(self, text: str) -> str:
        """Remove the template's own placeholders, since the projector writes its markers itself."""
        if not (self._placeholder and self._pictures):
            return text
        label = rf"{self._mark}\d+{self._mark}"
        return re.sub(rf"{re.escape(self._placeholder)}(\s*)({label})", r"\2\1", text)

    def split(self, text: str) -> Iterator[str | Picture]:
        """Split rendered text into text and images, at the marks."""
        for index, piece in enumerate(text.split(self._mark)):
            if piece:
                yield self._pictures[int(piece)] if index % 2 else piece
