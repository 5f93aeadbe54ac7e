"""Parse the name that a user gives for a model: a path here, or something on the Hub."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from ..report import OptionError

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_ID = r"(?!(?:datasets|spaces|buckets|collections)/)(?P<id>\w[\w.-]*/\w[\w.-]*?)"
_LABEL = r":(?P<label>[\w./-]+)"
_REVISION = r"refs/pr/\d+|[^/:]+"
# A mistyped path such as out/model.gguf is reported as missing, and is not sent to the Hub.
_SHORT = rf"{_ID}(?:@(?P<revision>[^:]+))?(?:(?<!(?i:\.gguf))(?<!\.logits)|{_LABEL})"
# A revision may contain slashes, unless a file's name follows it.
_URI_REVISION = rf"(?:{_REVISION})(?=/.+\.[A-Za-z]+$)|[^:]+"
_URI = rf"hf://(?:models/)?{_ID}(?:@(?P<revision>{_URI_REVISION}))?(?:{_LABEL}|/(?P<path>.+))?"
_PAGE = rf"/(?P<view>tree|blob|resolve|raw|commit)/(?P<revision>{_REVISION})(?:/(?P<path>.*))?"
_LINK = rf"/{_ID}(?:\.git)?(?:{_LABEL}|{_PAGE})?/?"
_COMMIT = re.compile("[0-9a-f]{40}")
SHORT_HASH = 7
MAIN = "main"


class ModelName(NamedTuple):
    """A name in the library, which is written ORIGIN[@REVISION]:LABEL."""

    origin: str
    """owner/repo, or the name of a checkpoint's folder."""
    revision: str
    """A branch, a tag or a short hash. The main branch has none, nor the first folder."""
    label: str
    """Its type, or as much of the end of its file's name as tells it from the others."""

    def __str__(self) -> str:
        at, colon = "@" * bool(self.revision), ":" * bool(self.label)
        return f"{self.origin}{at}{self.revision}{colon}{self.label}"

    @classmethod
    def on_the_hub(cls, repo_id: str, revision: str | None, label: str) -> Self:
        revision = "" if revision in (None, MAIN) else str(revision)
        return cls(
            repo_id, revision[:SHORT_HASH] if _COMMIT.fullmatch(revision) else revision, label
        )

    @property
    def bare(self) -> Self:
        """The name without its label, which all types of one model share."""
        return self._replace(label="")

    @property
    def key(self) -> str:
        """What two spellings of one name have in common. Letter case counts only in a revision."""
        return str(ModelName(self.origin.casefold(), self.revision, self.label.casefold()))

    def is_spelled(self, text: str) -> bool:
        return text.casefold() == str(self).casefold() and self.revision in text


class HubName(NamedTuple):
    """A repository on the Hub, and optionally something in it."""

    repo_id: str
    revision: str | None
    path: str
    """A file, a folder if it ends in a slash, or empty for the whole repository."""
    label: str
    """The end of a GGUF's name, such as Q4_K_M, or empty."""

    @property
    def names_gguf(self) -> bool:
        return bool(self.label) or self.path.lower().endswith(".gguf")


def parse_name(name: str | Path, revision: str | None, *, hub_only: bool = False) -> Path | HubName:
    """Read a name as a path or as something on the Hub.

    A path that exists wins over a Hub id, and `revision` wins over the one in a link.
    """
    if name == "":  # as a path, it would be the working folder
        raise OptionError("The model's name is empty.", "Give a name, or . for this folder.")
    path = Path(name).expanduser()
    is_here = not isinstance(name, str) or (not hub_only and path.exists())
    if is_here or not (match := _match(str(name))):
        return path
    parts = {key: unquote(part) for key, part in match.groupdict("").items()}
    inside = parts.get("path", "").strip("/")
    if inside and parts.get("view") == "tree":
        inside += "/"
    return HubName(
        parts["id"], revision or parts.get("revision") or None, inside, parts.get("label", "")
    )


def as_utf8(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, so that it can be sent anywhere."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _match(text: str) -> re.Match[str] | None:
    host, slash, rest = re.split(r"[?#]", re.sub(r"^https?://", "", text))[0].partition("/")
    if text.startswith("hf://"):
        match = re.fullmatch(_URI, text.rstrip("/"), re.ASCII)
    elif host and host.lower() in (
        *_HUB_HOSTS,
        urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc.lower(),
    ):
        match = re.fullmatch(_LINK, slash + rest, re.ASCII)
    else:
        return re.fullmatch(_SHORT, text, re.ASCII)
    if not match:
        raise OptionError(f"{text} is not a link to the top of a model's repository, or to a file.")
    return match
