"""Enter into a ledger what a release holds that was made before there were ledgers.

Its manifest vouches for the GGUFs, the checksums and the chart. The card and Ollama's files each
have a hidden copy of what was written.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..audit.manifest import sums_text
from ..audit.manifest_format import read_manifest
from ..audit.rules.folder import MANIFEST, SUMS
from ..convert.write.ollama import MODELFILE, PARAMS, TEMPLATE
from ..report import GlmtoolError
from ..storage.disk.input import LocalFile
from ..storage.disk.ownership import Ledger
from ..storage.resume import RECORD_SUFFIX
from ..storage.text import read_small_file, read_text
from .card import CARD
from .chart import CHART, chart_of


@contextmanager
def migrated_ledger(
    folder: Path, licences: Mapping[str, bytes], *, dry_run: bool
) -> Iterator[Ledger]:
    """Yield the folder's ledger. If a dry run would have to add to it, it gets a temporary one."""
    ledger = Ledger(folder)
    records = (Ledger(folder, path.name) for path in folder.glob(f".*{RECORD_SUFFIX}"))
    is_older = any((record.heading() or {}).get("version") == 1 for record in records)
    if ledger.knows(folder / MANIFEST) or not (is_older and (folder / f".{CARD}").is_file()):
        yield ledger
        return
    ledger.require_usable()
    with tempfile.TemporaryDirectory(prefix="glmtool-") as scratch:
        ledger, original = Ledger(Path(scratch)) if dry_run else ledger, Path(scratch, "original")
        for name, data in _as_written(folder, licences):
            if (path := folder / name).is_file() and not ledger.knows(path):
                original.write_bytes(data or b"")
                ledger.add(path, path if data is None else original)
        yield ledger


def _as_written(folder: Path, licences: Mapping[str, bytes]) -> Iterator[tuple[str, bytes | None]]:
    """Yield each file's name and first bytes, which are None for a GGUF that still has them.

    The manifest comes last, since its receipt says that the others have theirs.
    """
    yield from licences.items()
    for name in (CARD, MODELFILE, TEMPLATE, PARAMS):
        if (copy := folder / f".{name}").is_file():
            yield name, read_small_file(copy)
    try:
        listed = read_manifest(folder / MANIFEST).files
    except GlmtoolError:  # its last run did not finish
        return
    for file in listed:
        if (path := folder / file.name).is_file():
            yield file.name, None if LocalFile(path).sha256() == file.sha256 else b""
    yield SUMS, sums_text(listed).encode()
    document = json.loads(read_text(folder / MANIFEST))
    with suppress(LookupError, TypeError, ValueError):  # the figures were edited
        if chart := chart_of(document):
            yield CHART, chart.encode()
    yield MANIFEST, json.dumps(document, indent=2).encode() + b"\n"
