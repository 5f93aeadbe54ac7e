"""Fetch ranges of one file on the Hub.

The Hub counts each request to resolve/ against a quota. So a file is resolved once, and its ranges
are read from the address that it redirects to, until that expires.
"""

import re
import threading

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ...report import HubError
from .failures import BadAnswerError
from .retries import Retrier

_EXPIRED = (400, 401, 403, 404, 410)
"""The statuses with which CDNs refuse a signed address that is too old."""


class RangeIgnoredError(HubError):
    """The server sent other bytes than were asked for, such as the whole file."""

    code = "range-ignored"


class RangeFetcher:
    """Fetches ranges of one file, from any number of threads.

    Each request to the file's resolve/ URL counts against the Hub's quota. The address that it
    redirects to does not, so that address is kept until it stops working.
    """

    def __init__(self, url: str, name: str, size: int, retrier: Retrier) -> None:
        self._url, self._name, self._size, self._retrier = httpx2.URL(url), name, size, retrier
        self._address: httpx2.URL | None = None
        self._lock = threading.Lock()

    def fetch(self, start: int, length: int, stopping: threading.Event | None = None) -> bytearray:
        """Fetch a range, with retries. Return fewer bytes if the file ends first."""
        data, end = bytearray(), min(start + length, self._size)
        stopping = stopping or threading.Event()

        def request() -> None:
            try:
                self._receive(start, end, data, stopping)
            except errors.HfHubHTTPError as error:
                if error.response.status_code not in _EXPIRED:
                    raise
                self._receive(start, end, data, stopping)

        if start < end:
            self._retrier.run(request, self._name, received=data.__len__, stopping=stopping)
        return data

    def _receive(self, start: int, end: int, data: bytearray, stopping: threading.Event) -> None:
        """Add the rest of the range to `data`, which holds its beginning."""
        address = self._resolved()
        try:
            self._read(address, start, end, data, stopping)
        except (errors.HfHubHTTPError, BadAnswerError, httpx2.ConnectError) as error:
            is_only_busy = isinstance(error, BadAnswerError) and error.response is not None
            if not is_only_busy:
                self._replace(address, None)
            raise
        if len(data) < end - start:
            raise httpx2.ReadError("the answer was cut short")
        del data[end - start :]

    def _read(
        self, address: httpx2.URL, start: int, end: int, data: bytearray, stopping: threading.Event
    ) -> None:
        first = start + len(data)
        if first >= end:  # the connection broke after the last byte
            return
        is_hub = (address.scheme, address.netloc) == (self._url.scheme, self._url.netloc)
        headers = build_hf_headers(token=None if is_hub else False)
        headers |= {"Range": f"bytes={first}-{end - 1}", "Accept-Encoding": "identity"}
        # The client also leaves the token out when a redirect leads to another host.
        with hub.get_session().stream(
            "GET",
            address,
            headers=headers,
            follow_redirects=True,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        ) as response:
            hf_raise_for_status(response)
            is_partial = response.status_code == httpx2.codes.PARTIAL_CONTENT
            self._require_start(response, first, is_partial)
            if response.history:  # some mirrors redirect a GET, but not a HEAD
                self._replace(address, response.url)
            for piece in response.iter_bytes():
                data += piece
                # Reading to the end keeps the connection, but a whole file must not be read.
                if stopping.is_set() or len(data) >= end - start + is_partial:
                    break

    def _require_start(self, response: httpx2.Response, start: int, is_partial: bool) -> None:
        stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        size = int(response.headers.get("Content-Length", self._size))
        if not (is_partial or stated) and size != self._size:
            raise BadAnswerError(f"{size:,} bytes that are not the file")
        if (int(stated[1]) if stated else start if is_partial else 0) != start:
            raise RangeIgnoredError(
                f"The server of {self._name} ignores Range requests, so it cannot be streamed.",
                "Download the checkpoint instead. To pull a GGUF from it, name the type.",
            )

    def _resolved(self) -> httpx2.URL:
        with self._lock:
            if self._address is None:
                # By default it asks for Xet's description of the file, and we need the redirect.
                metadata = hub.get_hf_file_metadata(str(self._url), headers={"Accept": "*/*"})
                self._address = httpx2.URL(metadata.location)
            return self._address

    def _replace(self, used: httpx2.URL, new: httpx2.URL | None) -> None:
        """Replace the kept address, unless another thread already has."""
        with self._lock:
            if self._address is used:
                self._address = new
