"""Tell a folder from a Hub id."""

import re
from pathlib import Path

from ..report import GlmtoolError, Reporter
from .source import Folder, Source

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def open_source(source: str | Path, revision: str | None, reporter: Reporter) -> Source:
    path = Path(source).expanduser()
    if path.is_dir():
        if revision is not None:
            raise GlmtoolError(f"{source} is a folder, and --revision applies to Hub ids only.")
        return Folder(path)
    if path.exists():
        raise GlmtoolError(f"{source} is a file. Give the checkpoint's folder, or its Hub id.")
    if isinstance(source, Path) or not _HUB_ID.fullmatch(source):
        raise GlmtoolError(f"{source} does not exist, and is not a Hub id such as THUDM/glm-4-9b.")
    from .hub import HubRepository  # huggingface_hub is slow to import

    return HubRepository(source, revision, reporter)
