"""Hash a release's files, and compare its folder with its manifest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..report import GlmtoolError, Reporter, some_of
from ..storage.disk.input import LocalFile
from ..storage.text import read_small_file
from ..system.resources import usable_cores
from .findings import Fault, Finding
from .manifest_format import ListedFile, read_manifest
from .rules import folder as findings
from .rules.folder import MANIFEST, SUMS


def list_files(paths: Sequence[Path], reporter: Reporter) -> list[ListedFile]:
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
    return "".join(f"{file.sha256}  {file.name}\n" for file in files)


def _unlisted_files(folder: Path, names: Sequence[str]) -> list[str]:
    found = (path.name for pattern in ("*.gguf", "*.partial") for path in folder.glob(pattern))
    return sorted(name for name in found if name not in names and not name.startswith("."))


def compare_with_manifest(folder: Path, reporter: Reporter) -> Iterator[Finding]:
    try:
        listed = read_manifest(folder / MANIFEST).files
    except GlmtoolError as error:
        yield findings.MANIFEST_UNUSABLE.finding(Fault(str(error)))
        return
    present = [file for file in listed if (folder / file.name).is_file()]
    if missing := [file.name for file in listed if file not in present]:
        yield findings.FILE_MISSING.finding(Fault(f"It lacks {some_of(missing)}."))
    sized = [folder / f.name for f in present if (folder / f.name).stat().st_size == f.size]
    intact = list_files(sized, reporter)
    if changed := [file.name for file in present if file not in intact]:
        yield findings.FILE_CHANGED.finding(
            Fault(f"These are not as released: {some_of(changed)}.")
        )
    if not (folder / SUMS).is_file():
        yield findings.FILE_MISSING.finding(Fault(f"It lacks {SUMS}."))
    elif read_small_file(folder / SUMS).split() != sums_text(listed).encode().split():
        yield findings.FILE_CHANGED.finding(Fault(f"{SUMS} does not agree with {MANIFEST}."))
    if strays := _unlisted_files(folder, [file.name for file in listed]):
        yield findings.FILE_UNLISTED.finding(
            Fault(f"The manifest does not list {some_of(strays)}.")
        )
