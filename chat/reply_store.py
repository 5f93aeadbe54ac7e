"""Small records beside the stored conversations, which make their prompts the same tokens again."""

import json
import time
from collections.abc import Iterable
from typing import Any

from ..storage.disk.cache import DiskCache, digest


class ReplyStore:
    """JSON values by key, for one model and template."""

    def __init__(self, disk: DiskCache, *identity: str | None) -> None:
        self._disk, self._group = disk, digest(json.dumps(identity).encode())

    def get(self, key: bytes) -> Any:
        parts = self._disk.read(self._name(key))
        return parts and json.loads(parts[0])

    def put(self, key: bytes, value: Any) -> None:
        self._disk.write(self._name(key), [json.dumps(value).encode()], time.time_ns())

    def touch(self, keys: Iterable[bytes]) -> None:
        """Keep these for as long as the conversation that has just used them."""
        self._disk.touch(dict.fromkeys(map(self._name, keys), time.time_ns()))

    def _name(self, key: bytes) -> str:
        return f"{self._group}/{digest(key)}"
