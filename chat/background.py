"""Give a blocking stream to asyncio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterable
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


async def in_background(
    items: Callable[[threading.Event], Iterable[T]], executor: Executor
) -> AsyncGenerator[T, None]:
    """Yield items that another thread makes. Their event is set once nobody wants more.

    That thread never waits for the reader, so a reader that walks away holds nothing up.
    """
    loop, unwanted = asyncio.get_running_loop(), threading.Event()
    queue: asyncio.Queue[T | None] = asyncio.Queue()

    def produce() -> None:
        for item in items(unwanted):
            loop.call_soon_threadsafe(queue.put_nowait, item)

    job = loop.run_in_executor(executor, produce)
    job.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (item := await queue.get()) is not None:
            yield item
        await job
    finally:
        unwanted.set()
        job.cancel()
