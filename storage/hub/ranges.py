"""Fetch one range of a file on the Hub, in spite of throttling and dropped connections."""

import random
import re
import threading
from collections.abc import Callable

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ...report import HubError

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED = 0.25, 60, 600
_TRANSIENT = (408, 429, 500, 502, 503, 504, *range(520, 530))


class RangeIgnoredError(HubError):
    """The server sent other bytes than were asked for, such as the whole file."""

    code = "range-ignored"


def fetch_range(
    url: str,
    start: int,
    length: int,
    *,
    tries: int,
    on_wait: Callable[[str, float], None],
    stopping: threading.Event,
) -> bytearray:
    """The range must lie within the file. Only tries that bring no byte count against `tries`."""
    data, failures = bytearray(), 0
    while True:
        before = len(data)
        try:
            _receive(url, start + before, start + length, data, stopping)
            if len(data) >= length:
                del data[length:]
                return data
            raise httpx2.ReadError("the answer was cut short")
        except (httpx2.TransportError, errors.HfHubHTTPError) as error:
            response = error.response if isinstance(error, errors.HfHubHTTPError) else None
            failures = 1 if len(data) > before else failures + 1
            is_final = response is not None and response.status_code not in _TRANSIENT
            if is_final or failures >= tries or stopping.is_set():
                raise
            wait = min(_FIRST_WAIT * 2 ** (failures - 1), _LONGEST_WAIT) * random.uniform(1, 1.25)
            wait = max(wait, 0 if response is None else _asked_wait(response))
            on_wait(str(error) if response is None else f"status {response.status_code}", wait)
            stopping.wait(wait)


def _receive(url: str, start: int, end: int, data: bytearray, stopping: threading.Event) -> None:
    # The client leaves the token out when a redirect leads to another host, such as the CDN.
    headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    wanted = len(data) + end - start
    with hub.get_session().stream(
        "GET",
        url,
        headers=build_hf_headers() | headers,
        follow_redirects=True,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
    ) as response:
        hf_raise_for_status(response)
        is_partial = response.status_code == httpx2.codes.PARTIAL_CONTENT
        stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        begins = int(stated[1]) if stated else start if is_partial else 0
        if begins != start:
            raise RangeIgnoredError
        for piece in response.iter_bytes():
            data += piece
            # Reading to the end keeps the connection, but a whole file must not be read.
            if stopping.is_set() or len(data) >= wanted + is_partial:
                break


def _asked_wait(response: httpx2.Response) -> float:
    """Return the seconds that the server asks us to wait, in Retry-After or RateLimit."""
    found = re.fullmatch(r"(\d{1,9})", response.headers.get("Retry-After", ""))
    if not found and response.status_code == httpx2.codes.TOO_MANY_REQUESTS:
        found = re.search(r"\bt=(\d{1,9})", response.headers.get("RateLimit", ""))
    return min(int(found[1]), _LONGEST_ASKED) if found else 0
