"""Spread a long run of reads and writes over threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def run_all(task: Callable[[T], None], chunks: Iterator[T], threads: int) -> None:
    """Workers pull chunks, so nothing queues up. A failure or Ctrl-C stops them after one each."""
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
            wait(workers, return_when=FIRST_EXCEPTION)
        finally:
            stopped.set()
    for worker in workers:
        worker.result()
