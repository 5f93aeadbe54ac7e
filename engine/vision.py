"""Give an image ids that the cache knows it by, and encode it when the model must read it."""

import hashlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ..markup.messages.pictures import Picture
from ..native.projector import Chunks, Encoded, Projector, Tile
from ..storage.image import decode_image, image_bytes
from .tokens import Tokens, image_ids, token_array

_MAX_REMEMBERED = 1024


class PlacedTile(NamedTuple):
    """One tile of a picture, and where its rows are in a sequence."""

    picture: Picture
    number: int
    span: range
    positions: int


def place_tiles(ids: Tokens, pictures: Sequence[Picture]) -> list[PlacedTile]:
    """Find each tile's rows in a prompt. `pictures` are those of the prompt, in its order."""
    rows, done, placed = np.flatnonzero(np.frombuffer(ids, np.intc) < 0) if pictures else [], 0, []
    for picture in pictures:
        for number, (count, positions) in enumerate(picture.tiles):
            start = int(rows[done])
            placed.append(PlacedTile(picture, number, range(start, start + count), positions))
            done += count
    return placed


class Vision:
    """A projector. Any thread may call `see`, and only the engine's `encoded`."""

    def __init__(self, projector: Projector, identity: str) -> None:
        """`identity` tells this projector from another, which would give an image other rows."""
        self._projector, self._identity = projector, identity.encode()
        self._lock = threading.Lock()
        self._layouts: LRUCache[bytes, list[list[int] | Tile]] = LRUCache(_MAX_REMEMBERED)
        self._prepared: dict[bytes, Chunks] = {}
        self._encoded: dict[tuple[bytes, int, int], Encoded] = {}

    def see(self, url: str) -> Picture:
        """Lay out the image at a URL as ids.

        A history brings its images back every turn, so each is decoded only the first time.
        """
        data = image_bytes(url)
        digest = hashlib.sha256(self._identity + data).digest()
        with self._lock:
            layout = self._layouts.get(digest)
        if layout is None:
            width, height, _ = decode_image(data)
            with self._lock:
                self._layouts[digest] = layout = self._projector.layout(width, height)
        ids = token_array()
        for part in layout:
            seed = digest + len(ids).to_bytes(4)
            ids.extend(image_ids(seed, *part) if isinstance(part, Tile) else part)
        return Picture(data, digest, ids, tuple(part for part in layout if isinstance(part, Tile)))

    def encoded(self, tile: PlacedTile, position: int) -> Encoded:
        """Encode a tile. Only the last tile is kept, since the model reads one at a time."""
        digest = tile.picture.digest
        if (key := (digest, tile.number, position)) not in self._encoded:
            if digest not in self._prepared:
                self._prepared = {digest: self._projector.prepare(*decode_image(tile.picture.data))}
            chunks = self._prepared[digest]
            self._encoded = {key: self._projector.encode(chunks, tile.number, position)}
        return self._encoded[key]
