"""The one retry policy, for every request to the Hub.

huggingface_hub retries some statuses on some requests, and silently answers others from its cache.
So while one of our calls runs, hooks on its HTTP client raise each such answer up to here.
"""

import logging
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx2
import huggingface_hub as hub

from ...report import Reporter
from .failures import (
    FAILURES,
    TRANSIENT_STATUSES,
    BadAnswerError,
    is_transient,
    reason_for,
    status_of,
)

_Result = TypeVar("_Result")

_TRIES = 5
_TRIES_WHEN_STREAMING = 16  # about eight minutes: an outage should not end hours of work
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED = 0.25, 60, 600
_WORTH_A_NOTICE = 2
_TIMEOUT = httpx2.Timeout(60, connect=10)

_is_our_call = ContextVar("is_our_call", default=False)
# It warns that no file matched when it is asked only for the listing.
logging.getLogger(hub.snapshot_download.__module__).addFilter(lambda _: not _is_our_call.get())


class Retrier:
    """Repeats a request while it fails in a way that may pass."""

    def __init__(self, reporter: Reporter, *, streams: bool = False) -> None:
        self._reporter, self._tries = reporter, _TRIES_WHEN_STREAMING if streams else _TRIES

    def run(
        self,
        request: Callable[[], _Result],
        wanted: str,
        *,
        received: Callable[[], int] = lambda: 0,
        stopping: threading.Event | None = None,
        final: tuple[type[Exception], ...] = (),
    ) -> _Result:
        """Return the request's result, or raise its last failure.

        The count of tries starts again whenever `received` grows. The errors in `final` are never
        retried, and nothing is once `stopping` is set.
        """
        failures, stopping = 0, stopping or threading.Event()
        while True:
            before = received()
            try:
                return _watched(request)
            except FAILURES as error:
                reason = reason_for(error)
                failures = 1 if received() > before else failures + 1
                is_last = failures >= self._tries or isinstance(reason, final) or stopping.is_set()
                if is_last or not is_transient(error):
                    raise
                wait = min(_FIRST_WAIT * 2 ** (failures - 1), _LONGEST_WAIT)
                wait = max(wait * random.uniform(1, 1.25), _asked_wait(reason))
                if wait >= _WORTH_A_NOTICE:
                    cause = reason if isinstance(reason, BadAnswerError) else "a failed request"
                    self._reporter.notice(
                        f"Fetching {wanted} again in {wait:.0f} s, after {cause}."
                    )
                _pause(wait, stopping)


def _pause(seconds: float, stopping: threading.Event) -> None:
    stopping.wait(seconds)


def _watched(request: Callable[[], _Result]) -> _Result:
    hooks = hub.get_session().event_hooks  # the client is replaced after a failure to connect
    for event, hook in (("request", _limit_time), ("response", _refuse_bad_answer)):
        if hook not in hooks[event]:
            hooks[event].append(hook)
    token = _is_our_call.set(True)
    try:
        return request()
    finally:
        _is_our_call.reset(token)


def _limit_time(request: httpx2.Request) -> None:
    """huggingface_hub would wait for ever for a listing."""
    if _is_our_call.get() and not any(request.extensions.get("timeout", {}).values()):
        request.extensions["timeout"] = _TIMEOUT.as_dict()


def _refuse_bad_answer(response: httpx2.Response) -> None:
    # When huggingface_hub resumes a download, only its own retry keeps the bytes received so far.
    is_resumed = response.request.headers.get("Range", "").endswith("-")
    if not _is_our_call.get() or is_resumed:
        return
    if response.status_code in TRANSIENT_STATUSES:
        raise BadAnswerError(status_of(response), response)
    if response.is_success and response.headers.get("Content-Type", "").startswith("text/html"):
        raise BadAnswerError("an HTML page")


def _asked_wait(failure: BaseException) -> float:
    """Return the seconds that the server asks us to wait, in Retry-After or RateLimit."""
    if (response := getattr(failure, "response", None)) is None:
        return 0
    after = response.headers.get("Retry-After", "")
    seconds = float(after) if after.isdecimal() else 0
    with suppress(ValueError, OverflowError):
        seconds = parsedate_to_datetime(after).timestamp() - time.time()
    renewal = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
    if renewal and response.status_code == httpx2.codes.TOO_MANY_REQUESTS:
        seconds = max(seconds, float(renewal[1]))
    return min(seconds, _LONGEST_ASKED)
