"""One way to write a model that llama.cpp does not read, and the changes that it needs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gguf import Keys

from ...storage.gguf.header import Metadata, Value
from ...storage.gguf.reader import Header


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """Keys that another converter wrote. In a key, `{arch}` stands for the architecture."""

    name: str
    """Completes "The file is …"."""
    architecture: str
    """As the file has it."""
    with_keys: Mapping[str, str | None] = field(
        default_factory=lambda: {"{arch}.block_count": None}
    )
    """Keys that mark it, each with its value, or with None if any will do."""
    with_tensor: str | None = None

    becomes: str | None = None
    """llama.cpp's name for the architecture, which its keys' prefix follows."""
    renames: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Value] = field(default_factory=dict)
    defaults: Callable[[Header], Metadata] = lambda header: {}
    """Returns values for keys that the file may lack."""
    obstacle: str | None = None
    """How its tensors differ too, if they do. No change of keys then makes it run."""

    def matches(self, header: Header, tensors: Collection[str]) -> bool:
        def has(pattern: str, value: str | None) -> bool:
            entry = header.metadata.get(pattern.replace("{arch}", self.architecture))
            return entry is not None and value in (None, entry.value)

        marks = {Keys.General.ARCHITECTURE: self.architecture, **self.with_keys}
        is_marked = all(has(*mark) for mark in marks.items())
        return is_marked and (self.with_tensor is None or self.with_tensor in tensors)

    def respelled_key(self, key: str) -> str:
        """Return llama.cpp's name for one of the file's keys."""
        return _renamed(key, self.architecture, self.becomes or self.architecture, self.renames)

    def stored_key(self, key: str) -> str:
        """Return the file's name for one of llama.cpp's keys."""
        back = {new: old for old, new in self.renames.items()}
        return _renamed(key, self.becomes or self.architecture, self.architecture, back)

    def changes(self, header: Header) -> dict[str, Value | None]:
        """Return the changes that give a header llama.cpp's spelling. None removes a key."""
        new = self.becomes or self.architecture
        moved: dict[str, Value] = {}
        removed = []
        for key, value in header.metadata.items():
            if (renamed := self.respelled_key(key)) != key:
                moved[renamed] = value
                removed.append(key)
        absent = {
            k: value for k, value in self.defaults(header).items() if k not in header.metadata
        }
        values = {key.replace("{arch}", new): value for key, value in self.values.items()}
        named = {Keys.General.ARCHITECTURE: new}
        return {**dict.fromkeys(removed), **named, **absent, **moved, **values}


def _renamed(key: str, old: str, new: str, renames: Mapping[str, str]) -> str:
    if not key.startswith(f"{old}."):
        return key
    pattern = "{arch}" + key.removeprefix(old)
    return renames.get(pattern, pattern).replace("{arch}", new, 1)
