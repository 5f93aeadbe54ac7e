"""Turn the names of texts into files: a path here, or a dataset's file on the Hub."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from ..report import OptionError, Reporter, UnsupportedError

_HOST = r"(?:https?://)?(?:(?:www\.)?huggingface\.co|hf\.co)/"
_ON_THE_HUB = re.compile(f"hf://|{_HOST}", re.IGNORECASE)
_ID, _REVISION = r"(?P<id>\w[\w.-]*/\w[\w.-]*)", r"(?P<revision>refs/pr/\d+|[^/]+)"
_URI = rf"hf://datasets/{_ID}(?:@{_REVISION})?/(?P<file>.*[^/])"
_LINK = rf"{_HOST}datasets/{_ID}/(?:blob|resolve|raw)/{_REVISION}/(?P<file>[^?#]*[^/?#])(?:[?#].*)?"
_NOT_TEXT = (".parquet", ".arrow", ".gz", ".zst", ".zip", ".tar", ".bz2", ".xz")


def is_on_the_hub(name: str | Path) -> bool:
    """True if a name stands for something on the Hub. A path that exists never does."""
    return isinstance(name, str) and bool(_ON_THE_HUB.match(name)) and not os.path.lexists(name)


def dataset_paths(names: Iterable[str | Path], reporter: Reporter) -> list[Path]:
    """Return each name's file, after downloading those on the Hub. One named twice counts once."""
    found: dict[str, Path] = {}
    for name in names:
        path = _download(str(name), reporter) if is_on_the_hub(name) else Path(name).expanduser()
        found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def _download(name: str, reporter: Reporter) -> Path:
    from ..storage.hub.dataset_file import download_dataset_file

    if not (match := re.fullmatch(_URI, name) or re.fullmatch(_LINK, name, re.IGNORECASE)):
        raise OptionError(
            f"{name} does not name a file of a dataset.",
            "Write hf://datasets/OWNER/NAME/FILE, or give the link to the file's page.",
        )
    file, revision = unquote(match["file"]), match["revision"] and unquote(match["revision"])
    if file.lower().endswith(_NOT_TEXT):
        raise UnsupportedError(
            f"{file} is neither plain text nor JSON.",
            "Name a .txt, .json or .jsonl file, or export some of its rows as JSON Lines.",
        )
    return download_dataset_file(match["id"], revision, file, reporter)
