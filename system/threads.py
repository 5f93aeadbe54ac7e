"""Spread a long run of reads and writes over threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def run_all(
    task: Callable[[T], None],
    chunks: Iterator[T],
    threads: int,
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    """Run `task` on every chunk. Each thread pulls its next chunk, so nothing queues up.

    After a failure or Ctrl-C each finishes its current chunk, which `on_stop` can cut short.
    """
    pulling, stopped = threading.Lock(), threading.Event()

    def work() -> None:
        while not stopped.is_set():
            with pulling:
                chunk = next(chunks, None)
            if chunk is None:
                return
            task(chunk)

    with ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(work) for _ in range(threads)]
            first_done, _ = wait(workers, return_when=FIRST_EXCEPTION)
        finally:
            stopped.set()
            on_stop()
    for worker in (*first_done, *workers):  # the cause, before what stopping did to the others
        worker.result()
