"""Hash a release's files, and compare its folder with its manifest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..report import GlmtoolError, Reporter, some_of
from ..storage.disk.input import LocalFile
from ..storage.text import read_small_file
from ..system.resources import usable_cores
from .findings import Fault, Finding, FindingKind
from .manifest_format import ListedFile, read_manifest
from .rules.folder import (
    FILE_CHANGED,
    FILE_MISSING,
    FILE_UNLISTED,
    MANIFEST,
    MANIFEST_UNUSABLE,
    SUMS,
)


def list_files(paths: Sequence[Path], reporter: Reporter) -> list[ListedFile]:
    """Return each file's name, size and SHA-256, hashing several at once."""
    sizes = [path.stat().st_size for path in paths]
    pool = ThreadPoolExecutor(usable_cores())
    try:
        with reporter.progress("Hashing", sum(sizes)) as advance:
            digests = list(pool.map(lambda path: LocalFile(path).sha256(advance), paths))
    finally:
        pool.shutdown(cancel_futures=True)
    return [
        ListedFile(name=path.name, size=size, sha256=digest)
        for path, size, digest in zip(paths, sizes, digests, strict=True)
    ]


def sums_text(files: Sequence[ListedFile]) -> str:
    """Return the text of SHA256SUMS, as `sha256sum` writes it."""
    return "".join(f"{file.sha256}  {file.name}\n" for file in files)


def compare_with_manifest(folder: Path, reporter: Reporter) -> list[Finding]:
    """Find the files of a release's folder that are missing, changed or not in its manifest."""
    return [kind.finding(Fault(evidence)) for kind, evidence in _faults(folder, reporter)]


def _faults(folder: Path, reporter: Reporter) -> Iterator[tuple[FindingKind, str]]:
    try:
        listed = read_manifest(folder / MANIFEST).files
    except GlmtoolError as error:
        yield MANIFEST_UNUSABLE, str(error)
        return
    present = [file for file in listed if (folder / file.name).is_file()]
    if missing := [file.name for file in listed if file not in present]:
        yield FILE_MISSING, f"It lacks {some_of(missing)}."
    sized = [folder / f.name for f in present if (folder / f.name).stat().st_size == f.size]
    intact = list_files(sized, reporter)
    if changed := [file.name for file in present if file not in intact]:
        yield FILE_CHANGED, f"These are not as released: {some_of(changed)}."
    if not (folder / SUMS).is_file():
        yield FILE_MISSING, f"It lacks {SUMS}."
    elif read_small_file(folder / SUMS).split() != sums_text(listed).encode().split():
        yield FILE_CHANGED, f"{SUMS} does not agree with {MANIFEST}."
    found = {path.name for end in ("gguf", "partial") for path in folder.glob(f"[!.]*.{end}")}
    if strays := sorted(found - {file.name for file in listed}):
        yield FILE_UNLISTED, f"The manifest does not list {some_of(strays)}."
