"""A repository on the Hugging Face Hub, pinned to one commit and fetched file by file."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import are_symlinks_supported
from tqdm import tqdm

from ...report import Advance, DamagedError, ExistsError, Quiet, Reporter, human_size
from ..disk.input import LocalFile
from ..prefetch import Remote
from ..source import Source
from .download import bytes_kept, download_blob, part_of, wrong_hash
from .failures import FAILURES, explain
from .ranges import RangeFetcher, RangeIgnoredError
from .retries import Retrier
from .snapshot import (
    Listing,
    cached_listing,
    cached_snapshot,
    downloaded_files,
    hub_cache,
    link_unchanged_files,
)
from .stored import blob_of, is_downloading, remove_downloads

_LARGE = 20_000_000  # such a download has a progress bar, and can go on after an interruption
_SHA256 = re.compile("[0-9a-f]{64}")


class HubRepository(Source):
    """The files of one commit of a repository, kept in huggingface_hub's cache."""

    is_remote = True

    def __init__(
        self, repo_id: str, revision: str | None, reporter: Reporter, *, stream: bool = False
    ) -> None:
        """With `stream`, weights that the cache lacks are read by ranges and not stored."""
        self.streams, self._remote = stream, Remote(self._fetch)
        self.repo_id = self.location = repo_id
        self.name, self.revision = repo_id.rpartition("/")[2], revision
        self._reporter, self._retrier = reporter, Retrier(reporter, streams=stream)
        self._fetchers: dict[str, RangeFetcher] = {}
        self._ignored: set[str] = set()
        with self._explained(repo_id):
            self._snapshot = self._find_snapshot()
        self.commit, self._blobs = self._snapshot.name, self._snapshot.parents[1] / "blobs"
        self._listing = self._list_files()
        link_unchanged_files(repo_id, self._snapshot, self._listing)

    def files(self, folder: str = "") -> list[str]:
        return sorted(file for file in self._listing if file.rpartition("/")[0] == folder)

    def all_files(self) -> list[str]:
        return sorted(self._listing)

    def has(self, file: str) -> bool:
        return file in self._listing

    def may_lack(self, file: str) -> bool:
        # Whoever asked the Hub for a file that it did not have left a note of that in the cache.
        lookup = partial(hub.try_to_load_from_cache, self.location, file, revision=self.commit)
        return bool(self.unlisted_folder) and lookup() is None

    def size(self, file: str) -> int:
        return self._listing[file].size

    def fingerprint(self) -> str:
        return self._snapshot.name

    def file_fingerprint(self, file: str) -> str:
        return self._listing[file].blob_id

    def remote(self, file: str) -> Remote | None:
        return None if self._is_here(file) else self._remote

    def room_to_fetch(self, file: str) -> dict[Path, int]:
        if self._is_here(file):
            return {}
        size, blob = self.size(file), any(self._blobs.glob("*.incomplete")) and self._blob(file)
        return {self._snapshot / file: size - (bytes_kept(blob, size) if blob else 0)}

    def path(self, file: str) -> Path:
        if self._is_here(file):
            return self._snapshot / file
        return self._download(file)

    def ignore_if_damaged(self, file: str) -> bool:
        if self._is_here(file):
            length = min(self.size(file), _LARGE)  # more than a header, and quicker than a hash
            with (self._snapshot / file).open("rb") as copy:
                if copy.read(length) != self._fetch(file, 0, length, None):
                    self._ignored.add(file)
        return file in self._ignored

    def renew_if_damaged(self, file: str) -> None:
        if not os.path.lexists(entry := self._snapshot / file) or self._is_sound(file):
            return
        if entry.is_symlink() and not blob_of(entry):
            raise DamagedError(
                f"{entry} is a link to a file that is not the Hub's {file}.",
                "Remove the link, with `glmtool rm`, and pull again.",
            )
        if not entry.is_symlink() and are_symlinks_supported(hub_cache()):
            raise ExistsError(
                f"{entry} is not the Hub's {file}, and may be your own: a download is a link.",
                "Move it away, or remove it with `glmtool rm`, and pull again.",
            )
        self._reporter.notice(f"{self.describe(file)} is damaged here, and is downloaded again.")
        self._ignored.discard(file)
        self._download(file, force=True)

    def _is_sound(self, file: str) -> bool:
        """The blob of a large file is named by its SHA-256."""
        entry = LocalFile(self._snapshot / file)
        if not self._is_here(file) or entry.size() != self.size(file):
            return False
        if not (blob := blob_of(entry.path)) or not _SHA256.fullmatch(blob.name):
            return True
        with self._reporter.progress(f"Checking {file}", entry.size()) as advance:
            return entry.sha256(advance) == blob.name

    def _download(self, file: str, *, force: bool = False) -> Path:
        if not (blob := self._blob(file)):
            return self._download_whole(file, force=force)
        try:
            self._download_by_ranges(file, blob, force=force)
        except RangeIgnoredError:
            part_of(blob).unlink(missing_ok=True)
            entry = self._download_whole(file, force=force)
            if not self._is_sound(file):
                remove_downloads([entry])
                raise wrong_hash(self.describe(file)) from None
            return entry
        if force:
            (self._snapshot / file).unlink(missing_ok=True)
        return self._hub_download(file, lambda amount: None, force=False)  # it only links the blob

    def _blob(self, file: str) -> Path | None:
        """Return where a file is stored, unless its download is best left to huggingface_hub."""
        is_for_xet = constants.HF_XET_HIGH_PERFORMANCE
        if self.size(file) < _LARGE or is_for_xet or not are_symlinks_supported(hub_cache()):
            return None
        with self._explained(wanted := self.describe(file)):
            ask = partial(hub.get_hf_file_metadata, self._url(file))
            name = self._retrier.run(ask, wanted).etag or ""
        return self._blobs / name if _SHA256.fullmatch(name) else None

    def _download_by_ranges(self, file: str, blob: Path, *, force: bool) -> None:
        size, wanted = self.size(file), self.describe(file)
        if is_downloading(blob):
            self._reporter.notice(f"Waiting for another process to download {file}.")
        elif kept := bytes_kept(blob, size):
            self._reporter.notice(f"{human_size(kept)} of {file} is here. Fetching the rest.")
        with (
            self._reporter.progress(f"Downloading {file}", size) as advance,
            self._explained(wanted),
        ):
            download_blob(
                blob, size, self._fetcher(file).fetch, advance, wanted=wanted, force=force
            )

    def _download_whole(self, file: str, *, force: bool) -> Path:
        reporter = self._reporter if self.size(file) >= _LARGE else Quiet()
        with reporter.progress(f"Downloading {file}", self.size(file)) as advance:
            return self._hub_download(file, advance, force=force)

    def _hub_download(self, file: str, advance: Advance, *, force: bool) -> Path:
        download = partial(
            hub.hf_hub_download,
            self.location,
            file,
            revision=self.commit,
            force_download=force,
            tqdm_class=_bar_reporting_to(advance),
        )
        with self._explained(wanted := self.describe(file)):
            return Path(self._retrier.run(download, wanted))

    def read_range(self, file: str, start: int, length: int) -> bytes:
        """Fetch only the range, so that a plan can be checked before any weight is downloaded."""
        if self._is_here(file):
            return super().read_range(file, start, length)
        return bytes(self._fetch(file, start, length, None))

    def _fetch(
        self, file: str, start: int, length: int, stopping: threading.Event | None
    ) -> bytearray:
        try:
            with self._explained(self.describe(file)):
                return self._fetcher(file).fetch(start, length, stopping)
        except RangeIgnoredError:
            if self.streams:
                raise
        return bytearray(super().read_range(file, start, length))

    def _fetcher(self, file: str) -> RangeFetcher:
        new = RangeFetcher(self._url(file), self.describe(file), self.size(file), self._retrier)
        return self._fetchers.setdefault(file, new)

    def _url(self, file: str) -> str:
        return hub.hf_hub_url(self.location, file, revision=self.commit)

    def _is_here(self, file: str) -> bool:
        return file not in self._ignored and (self._snapshot / file).is_file()

    def _find_snapshot(self) -> Path:
        """Resolve the revision and cache its listing. If the Hub fails, use the last one cached."""

        def refresh() -> str:
            # No file is downloaded. `force_download` only stops a silent fall back to the cache.
            return hub.snapshot_download(
                self.location,
                revision=self.revision,
                allow_patterns=[],
                force_download=True,
                tqdm_class=_bar_reporting_to(lambda amount: None),
            )

        cached = cached_snapshot(self.location, self.revision)
        # A machine with no network should not have to wait before it uses its cache.
        final = (httpx2.ConnectError, httpx2.ConnectTimeout) if cached else ()
        try:
            return Path(self._retrier.run(refresh, self.location, final=final))
        except FAILURES as error:
            if not cached or isinstance(error, errors.RevisionNotFoundError):
                raise
            if not constants.HF_HUB_OFFLINE:
                cause = explain(error, self.location, self.revision, self.location).cause
                self._reporter.notice(f"{cause} Using the cached commit {cached.name[:7]}.")
            return cached

    def _list_files(self) -> Listing:
        if (listing := cached_listing(self.location, self._snapshot.name)) is not None:
            return listing
        self.unlisted_folder = self._snapshot
        return downloaded_files(self._snapshot)

    @contextmanager
    def _explained(self, wanted: str) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise explain(error, self.location, self.commit or self.revision, wanted) from error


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
