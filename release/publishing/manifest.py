"""What a release holds and how it was made. docs/release.md describes the fields."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ...native.devices import usable_cores
from ...report import GlmtoolError, Reporter, excerpt, some_of
from ...storage.files import sha256
from ...storage.source import parse_json, read_small_file
from ..findings import Fault, Finding, Kind

MANIFEST, SUMS = "manifest.json", "SHA256SUMS"
VERSION = 1
_AGAIN = "Download the file again, or run the release again."

MANIFEST_UNUSABLE = Kind(
    "manifest-unusable",
    "error",
    f"A folder's {MANIFEST} is missing or damaged, as when its release never finished.",
    "Run the release again. To check GGUFs that have no manifest, name the files.",
)
FILE_MISSING = Kind("file-missing", "error", "A file of the manifest is not in the folder.", _AGAIN)
FILE_CHANGED = Kind(
    "file-changed",
    "error",
    f"A file's size or SHA-256 is not the manifest's, or {SUMS} does not agree with it.",
    _AGAIN,
)
FILE_UNLISTED = Kind(
    "file-unlisted",
    "error",
    "The folder has a GGUF, or a half-written one, that the manifest does not list.",
    "Remove it, or it will be uploaded with the rest.",
)
KINDS = (MANIFEST_UNUSABLE, FILE_MISSING, FILE_CHANGED, FILE_UNLISTED)


class Listed(NamedTuple):
    name: str
    size: int
    sha256: str


def list_files(paths: Sequence[Path], reporter: Reporter) -> list[Listed]:
    sizes = [path.stat().st_size for path in paths]
    pool = ThreadPoolExecutor(usable_cores())
    try:
        with reporter.progress("Hashing", sum(sizes)) as advance:
            digests = list(pool.map(lambda path: sha256(path, advance), paths))
    finally:
        pool.shutdown(cancel_futures=True)
    return list(map(Listed, (path.name for path in paths), sizes, digests))


def sums_text(files: Sequence[Listed]) -> str:
    return "".join(f"{file.sha256}  {file.name}\n" for file in files)


def manifest_text(fields: dict[str, Any], files: Sequence[Listed]) -> str:
    document = {"schema_version": VERSION, **fields, "files": [file._asdict() for file in files]}
    return json.dumps(document, indent=2) + "\n"


def unlisted_files(folder: Path, names: Sequence[str]) -> list[str]:
    found = (path.name for pattern in ("*.gguf", "*.partial") for path in folder.glob(pattern))
    return sorted(name for name in found if name not in names and not name.startswith("."))


def hold_to_manifest(folder: Path, reporter: Reporter) -> Iterator[Finding]:
    try:
        listed = _read_files(folder / MANIFEST)
    except GlmtoolError as error:
        yield MANIFEST_UNUSABLE.finding(Fault(str(error)))
        return
    present = [file for file in listed if (folder / file.name).is_file()]
    if missing := [file.name for file in listed if file not in present]:
        yield FILE_MISSING.finding(Fault(f"It lacks {some_of(missing)}."))
    sized = [folder / f.name for f in present if (folder / f.name).stat().st_size == f.size]
    intact = list_files(sized, reporter)
    if changed := [file.name for file in present if file not in intact]:
        yield FILE_CHANGED.finding(Fault(f"These are not as released: {some_of(changed)}."))
    if not (folder / SUMS).is_file():
        yield FILE_MISSING.finding(Fault(f"It lacks {SUMS}."))
    elif read_small_file(folder / SUMS, SUMS).split() != sums_text(listed).encode().split():
        yield FILE_CHANGED.finding(Fault(f"{SUMS} does not agree with {MANIFEST}."))
    if strays := unlisted_files(folder, [file.name for file in listed]):
        yield FILE_UNLISTED.finding(Fault(f"The manifest does not list {some_of(strays)}."))


def _read_files(path: Path) -> list[Listed]:
    document = parse_json(read_small_file(path, str(path)), str(path))
    if (version := document.get("schema_version")) != VERSION:
        raise GlmtoolError(
            f"{path} has version {excerpt(version)}, and this glmtool reads {VERSION}."
        )
    entries, files = document.get("files"), []
    for entry in entries if isinstance(entries, list) and entries else [entries]:
        match entry:
            case {"name": str(name), "size": int(size), "sha256": str(digest)} if (
                name.isprintable() and digest.isascii() and "/" not in name
            ):
                files.append(Listed(name, size, digest))
            case _:
                raise GlmtoolError(
                    f"{path} lists {excerpt(entry)}, which is no file of its folder."
                )
    return files
