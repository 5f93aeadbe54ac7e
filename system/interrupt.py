"""Ctrl-C, and the other requests to stop, during a long call into C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferred_interrupt() -> Iterator[list[int]]:
    """Collect these signals in a list that C can poll, and deliver the first when the block ends.

    ctypes swallows an exception that a signal's handler raises inside one of our callbacks.
    """
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    current = {number: signal.getsignal(number) for number in _SIGNALS if in_main_thread}
    handlers = {int(n): handler for n, handler in current.items() if callable(handler)}
    for number in handlers:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            handlers[received[0]](received[0], None)
