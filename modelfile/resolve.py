"""Tell a folder from a Hub id or a link to the Hub."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..report import Reporter
from ..report.errors import NotFoundError, OptionError
from ..storage.source import Folder, Source

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_PAGE = re.compile(
    rf"/({_HUB_ID.pattern}?)(?:\.git)?(?:/(?:tree|blob|resolve|commit)/(refs/pr/\d+|[^/]+)(/.*)?)?/?",
    re.ASCII,
)
_FILE = re.compile(rf"hf://({_HUB_ID.pattern})(?:@(refs/pr/\d+|[^/]+))?/(.+)", re.ASCII)


def open_source(
    source: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    hub_only: bool = False,
    stream: bool = False,
) -> Source:
    path = Path(source).expanduser()
    if not hub_only and path.is_dir():
        return Folder(_snapshot(path, revision))
    if not hub_only and path.exists():
        raise OptionError(f"{source} is a file.", "Give the checkpoint's folder, or its Hub id.")
    repo_id, linked = _from_link(source) if isinstance(source, str) else ("", None)
    if not _HUB_ID.fullmatch(repo_id):
        raise NotFoundError(f"{source} does not exist, and is not a Hub id such as THUDM/glm-4-9b.")
    from ..storage.hub.repository import HubRepository  # huggingface_hub is slow to import

    return HubRepository(repo_id, revision or linked, reporter, stream=stream)


def _snapshot(folder: Path, revision: str | None) -> Path:
    """The folder itself, unless it is a repository's whole entry in the Hub's cache."""
    snapshots = folder / "snapshots"
    if not (folder.resolve().name.startswith("models--") and snapshots.is_dir()):
        if revision is not None:
            raise OptionError(f"{folder} is a folder, and --revision applies to Hub ids only.")
        return folder
    reference = folder / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    found = [path for path in snapshots.iterdir() if commit in (None, path.name)]
    if len(found) != 1:
        raise OptionError(f"Give one of the folders in {snapshots}.")
    return found[0]


def _from_link(text: str) -> tuple[str, str | None]:
    """The id and the revision in a link. Any other text is returned as it is."""
    if text.startswith("hf://"):
        repo_id, _, revision = text.removeprefix("hf://").rstrip("/").partition("@")
        return repo_id, unquote(revision) or None
    if (path := _path_on_hub(text)) is None:
        return text, None
    page = _PAGE.fullmatch(path)
    inside = (page[3] or "").strip("/") if page else ""
    if not page or "/" in inside or (inside and "/tree/" in path):
        raise OptionError(f"{text} is not a link to the top of a model's repository.")
    return page[1], page[2] and unquote(page[2])


def file_in_link(text: str) -> tuple[str, str | None, str] | None:
    """The id, the revision and the file, if the text is a link to a file on the Hub."""
    if found := _FILE.fullmatch(text):
        return found[1], found[2] and unquote(found[2]), found[3]
    if (path := _path_on_hub(text)) is None:
        return None
    if not ((page := _PAGE.fullmatch(path)) and (page[3] or "").strip("/")):
        raise OptionError(
            f"{text} is not a link to a file.", "Link to one, or write owner/repo:TYPE."
        )
    return page[1], unquote(page[2]), unquote(page[3].strip("/"))


def _path_on_hub(link: str) -> str | None:
    hosts = (*_HUB_HOSTS, urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc or _HUB_HOSTS[0])
    bare = re.split(r"[?#]", re.sub(r"^https?://", "", link))[0]
    host, slash, path = bare.partition("/")
    return slash + path if host in hosts else None
