"""The part of manifest.json that is read back: its version and its lists of files."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..report import located
from ..storage.json_text import parse_object
from ..storage.text import read_text
from ..storage.validation import require_version, validated

VERSION = 1


class ListedFile(BaseModel, frozen=True):
    """One file of a release, which lies directly in the release's folder."""

    name: Annotated[str, Field(pattern=r"^[^/\p{C}]+$")]
    size: int
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Manifest(BaseModel):
    """The other fields are for people and their scripts, and are not read."""

    glmtool: str | None = None
    """The version that wrote it."""
    source: dict[str, Any] | None = None
    files: Annotated[list[ListedFile], Field(min_length=1)]
    """The GGUFs."""
    other_files: list[ListedFile] | None = None
    """The card and the other small files. The first releases did not list them."""
    edited_files: list[str] = []
    """The names of those that the publisher had edited."""

    @property
    def all_files(self) -> list[ListedFile]:
        return [*self.files, *(self.other_files or ())]


def read_manifest(path: Path) -> Manifest:
    """Read a manifest.json, and refuse one of another version or layout."""
    document = parse_object(read_text(path), path)
    require_version(document.get("schema_version"), VERSION, path)
    with located(path):
        return validated(Manifest, document)
