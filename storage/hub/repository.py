"""A repository on the Hugging Face Hub, pinned to one commit and fetched file by file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from tqdm import tqdm

from ...report import Advance, HubError, Reporter
from ..source import Source
from .prefetch import Remote
from .ranges import RangeIgnoredError, fetch_range

_WORTH_A_PROGRESS_BAR = 20_000_000
_WORTH_A_NOTICE = 2
_TRIES = 5
_TRIES_WHEN_STREAMING = 16  # about eight minutes: an outage should not end hours of work
_HUB_ERRORS = (
    errors.HfHubHTTPError,
    errors.EntryNotFoundError,
    errors.OfflineModeIsEnabled,
    errors.HFValidationError,
    httpx2.HTTPError,
)


class HubRepository(Source):
    """The files of one commit of a repository, kept in huggingface_hub's cache."""

    is_remote = True

    def __init__(
        self, repo_id: str, revision: str | None, reporter: Reporter, *, stream: bool = False
    ) -> None:
        """With `stream`, weights that the cache lacks are read by ranges and not stored."""
        self.streams, self._remote = stream, Remote(self._fetch)
        self.repo_id = self.location = repo_id
        self.name = repo_id.rpartition("/")[2]
        self._revision = revision
        self._reporter = reporter
        with self._explained():
            # This also resolves the revision and lists the files, from the cache when offline.
            snapshot = hub.snapshot_download(
                repo_id,
                revision=revision,
                allow_patterns=["config.json"],
                tqdm_class=_bar_reporting_to(lambda amount: None),
            )
        self._snapshot = Path(snapshot)
        self.commit = self._snapshot.name
        self._sizes = self._list_files()

    def files(self, folder: str = "") -> list[str]:
        return sorted(file for file in self._sizes if file.rpartition("/")[0] == folder)

    def all_files(self) -> list[str]:
        return sorted(self._sizes)

    def has(self, file: str) -> bool:
        return file in self._sizes

    def size(self, file: str) -> int:
        return self._sizes[file]

    def fingerprint(self) -> str:
        return self._snapshot.name

    def remote(self, file: str) -> Remote | None:
        return None if self._is_here(file) else self._remote

    def room_to_fetch(self, file: str) -> dict[Path, int]:
        if self._is_here(file):
            return {}
        # An earlier commit may have left the same file. The listing has no hash to tell by.
        blobs = self._snapshot.parents[1] / "blobs"
        known = any(blob.stat().st_size == self.size(file) for blob in blobs.glob("*"))
        return {} if known else {self._snapshot / file: self.size(file)}

    def path(self, file: str) -> Path:
        if self._is_here(file):
            return self._snapshot / file
        size = self.size(file)
        reporter = self._reporter if size >= _WORTH_A_PROGRESS_BAR else Reporter()
        with self._explained(file), reporter.progress(f"Downloading {file}", size) as advance:
            bar = _bar_reporting_to(advance)
            return Path(
                hub.hf_hub_download(self.location, file, revision=self.commit, tqdm_class=bar)
            )

    def read_range(self, file: str, start: int, length: int) -> bytes:
        """Fetch only the range, so that a plan can be checked before any weight is downloaded."""
        if self._is_here(file):
            return super().read_range(file, start, length)
        return bytes(self._fetch(file, start, length, None))

    def _fetch(
        self, file: str, start: int, length: int, stopping: threading.Event | None
    ) -> bytearray:
        def on_wait(cause: str, seconds: float) -> None:
            if seconds >= _WORTH_A_NOTICE:
                self._reporter.notice(f"Fetching {file} again in {seconds:.0f} s, after {cause}.")

        if (length := min(length, self.size(file) - start)) <= 0:
            return bytearray()
        url = hub.hf_hub_url(self.location, file, revision=self.commit)
        tries = _TRIES_WHEN_STREAMING if self.streams else _TRIES
        try:
            with self._explained(file):
                stopping = stopping or threading.Event()
                return fetch_range(
                    url, start, length, tries=tries, on_wait=on_wait, stopping=stopping
                )
        except RangeIgnoredError:
            if self.streams:
                raise HubError(
                    f"The server of {self.describe(file)} ignores Range requests, so the file "
                    "cannot be streamed.",
                    "Download the checkpoint instead.",
                ) from None
        return bytearray(super().read_range(file, start, length))

    def _is_here(self, file: str) -> bool:
        return (self._snapshot / file).is_file()

    def _list_files(self) -> dict[str, int]:
        try:
            tree = hub.get_cached_repo_tree(self.location, revision=self.commit)
        except errors.CachedRepoTreeNotFoundError:
            self._reporter.warning(
                f"The Hub could not list {self.location}, so only its cached files are used. "
                "Stop tokens or a template in a file that was never downloaded will be missed."
            )
            cached = (path for path in self._snapshot.rglob("*") if path.is_file())
            return {p.relative_to(self._snapshot).as_posix(): p.stat().st_size for p in cached}
        return {entry.path: entry.size for entry in tree}

    @contextmanager
    def _explained(self, file: str | None = None) -> Iterator[None]:
        try:
            yield
        except _HUB_ERRORS as error:
            raise HubError(*self._explain(error, file)) from error

    def _explain(self, error: BaseException, file: str | None) -> tuple[str, str]:
        """Return the cause and the remedy."""
        wanted = self.describe(file) if file else self.location
        # "Not in the cache" wraps the reason why the Hub did not supply it.
        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            error = error.__cause__
        name, login = self.location, "run `hf auth login` or set HF_TOKEN."
        match error:
            case errors.GatedRepoError():
                page = f"{constants.ENDPOINT}/{name}"
                return f"{name} is gated.", f"Accept its terms at {page}, then {login}"
            case errors.RepositoryNotFoundError() | errors.HFValidationError():
                cause = f"{name} is neither a folder here nor a repository on the Hub."
                return cause, f"Check the spelling. If it is private, {login}"
            case errors.RevisionNotFoundError():
                return f"{name} has no revision {self._revision!r}.", "Check --revision."
            case errors.HfHubHTTPError():
                status = error.response.status_code
                cause = f"The Hub answered {status} {error.response.reason_phrase} for {wanted}."
                remedy = "Check your token" if status in (401, 403) else "Try again later"
            case _ if constants.HF_HUB_OFFLINE:
                cause = f"{wanted} is not in the cache, and HF_HUB_OFFLINE is set."
                remedy = "Unset it"
            case _:
                cause = f"Cannot reach {constants.ENDPOINT} to fetch {wanted} ({error})."
                remedy = "Check the network"
        return cause, f"{remedy}, or give a local folder."


def _bar_reporting_to(advance: Advance) -> Any:
    """Return a tqdm class that draws nothing and passes the bytes done to `advance`."""
    reported = 0

    class Bar(tqdm):
        """The progress bar that huggingface_hub is given."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})

        def update(self, n: float | None = 1) -> None:
            nonlocal reported
            self.n += n or 0
            # One download may drive two bars, received and written. Follow the one ahead.
            if self.n > reported:
                advance(int(self.n) - reported)
                reported = int(self.n)

    return Bar
