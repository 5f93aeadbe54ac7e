"""Read and write a GGUF array of strings in bulk. A vocabulary has half a million of them."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_SCAN_BYTES = 1 << 18
_FEWEST_IN_BULK = 256
_LENGTH = struct.Struct("<Q")


class StringRun(NamedTuple):
    """Some strings in a row, each after its length."""

    begin: int
    starts: np.ndarray | tuple[int]
    """Where each string's text starts, counted from `begin`."""
    end: int

    def counted_from(self, origin: int) -> "StringRun":
        return StringRun(self.begin - origin, self.starts, self.end - origin)

    def decode(self, data: bytes) -> list[str]:
        """Return the strings, from the bytes that the run's positions refer to."""
        raw = data[self.begin : self.end]
        if len(self.starts) > 1:
            # The last byte of each length stays, as a separator.
            kept = np.ones(len(raw), bool)
            for back in range(2, 9):
                kept[np.subtract(self.starts, back)] = False
            texts = _text(np.frombuffer(raw, np.uint8)[kept].tobytes()).split("\0")[1:]
            if len(texts) == len(self.starts):  # or else one of them holds a zero
                return texts
        ends = [*(start - 8 for start in self.starts[1:]), len(raw)]
        return [_text(raw[start:end]) for start, end in zip(self.starts, ends, strict=True)]


def find_runs(through: Callable[[int], bytes], position: int, count: int) -> Iterator[StringRun]:
    """Find where `count` strings lie, from `position` on.

    `through(end)` gives the file's first bytes, at least to `end`, or raises.
    """
    singly = 0
    while count:
        data = through(position + 8)
        found = None if singly or count < _FEWEST_IN_BULK else _scan(data, position, count)
        if found is None or len(found.starts) < _FEWEST_IN_BULK:
            singly = (singly or _FEWEST_IN_BULK) - 1  # so that scans cannot waste much
        if found is None:
            end = position + 8 + _LENGTH.unpack_from(data, position)[0]
            through(end)
            found = StringRun(position, (8,), end)
        yield found
        position, count = found.end, count - len(found.starts)


def _scan(data: bytes, position: int, most: int) -> StringRun | None:
    """A text follows the zeros that end its length. That guess is checked against the lengths, so
    this stops before the first string that is empty, huge or cut off."""
    window = np.frombuffer(data, np.uint8, min(_SCAN_BYTES, len(data) - position), position)
    is_zero = window == 0
    starts = 8 + np.flatnonzero(is_zero[6:-2] & is_zero[7:-1] & ~is_zero[8:])[:most]
    if not starts.size:
        return None
    lengths = np.ndarray(len(window) - 7, "<u8", window, strides=(1,))[starts - 8]
    ends = starts + lengths.clip(max=_SCAN_BYTES).astype(np.int64)
    is_sound = (starts == np.append(8, ends[:-1] + 8)) & (ends <= len(window))
    count = len(starts) if is_sound.all() else int(is_sound.argmin())
    return StringRun(position, starts[:count], position + int(ends[count - 1])) if count else None


def encode_strings(texts: Sequence[str]) -> bytes:
    """Each string's length, and then its bytes."""
    if len(texts) >= _FEWEST_IN_BULK:
        # Zeros keep the place of each length, unless a string holds a zero of its own.
        data = np.frombuffer(bytearray(_bytes(("\0" * 8).join(["", *texts]))), np.uint8)
        if len(zeros := np.flatnonzero(data == 0)) == 8 * len(texts):
            lengths = np.diff(zeros[::8], append=len(data)) - 8
            data[zeros] = lengths.astype("<u8").view(np.uint8)
            return data.tobytes()
    return b"".join(_LENGTH.pack(len(data)) + data for data in map(_bytes, texts))


def _bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")  # as `_text` decodes
    except UnicodeEncodeError:  # JSON can spell half a surrogate pair, which UTF-8 cannot
        return text.encode("utf-8", "backslashreplace")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
