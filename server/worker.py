"""Run the engine on a thread of its own, and hand each reply's events to the event loop."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ..chat.events import Event, Reply
from ..chat.runtime import Runtime
from ..chat.turn import Turn
from ..engine import Generation
from ..engine.scores import Score
from ..markup.grammar.builder import BUILDERS
from ..markup.templates.sandbox import RENDERERS
from .errors import ApiError, failure, shutting_down

T = TypeVar("T")

# Waking the event loop takes a core from the model, so a fast model's tokens go out in groups.
_DELIVERY_SECONDS = 0.04


class EventBatch(NamedTuple):
    """New events of one of a request's replies."""

    choice: int
    events: list[Event | Score]


class ReplyJob:
    """Carries the events of a request's replies from the engine's thread to the event loop."""

    def __init__(self, turns: Sequence[Turn], *, streams: bool) -> None:
        self.turns, self.streams = turns, streams
        self.next_deliveries = [0.0] * len(turns)
        self.unfinished = len(turns)
        """How many replies the event loop has yet to see the end of."""
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[EventBatch | ApiError] = asyncio.Queue()

    def deliver(self, batch: EventBatch | ApiError) -> None:
        """Queue events or an error for the event loop. Any thread may call this."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, batch)

    async def next_batch(self) -> EventBatch:
        """Wait for the next events of any reply, or raise the error that ended the job."""
        batch = await self._inbox.get()
        if isinstance(batch, ApiError):
            raise batch
        self.unfinished -= isinstance(batch.events[-1], Reply)
        return batch


class EngineThread:
    """Runs the engine on one thread, and plans requests and compiles grammars on others."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._jobs: dict[Generation, tuple[ReplyJob, int]] = {}
        self._is_stopping = False
        # Rendering and tokenizing must stall neither the streams nor the engine.
        self._planning = ThreadPoolExecutor(RENDERERS, "glmtool-planner")
        # A large schema takes seconds, which requests without one must not wait for.
        self._compiling = ThreadPoolExecutor(BUILDERS, "glmtool-grammar")
        self._logging = ThreadPoolExecutor(1, "glmtool-log")
        self._thread = threading.Thread(target=self._run, name="glmtool-engine", daemon=True)
        self._thread.start()

    async def plan(self, work: Callable[[], T]) -> T:
        """Run `work` on a planner's thread, and return its result."""
        return await asyncio.wrap_future(self._planning.submit(work))

    async def compile_grammar(self, turn: Turn) -> None:
        if turn.compile_grammar:
            await asyncio.wrap_future(self._compiling.submit(turn.compile_grammar))

    def later(self, work: Callable[[], None]) -> None:
        """Run `work` after all such work before it, and before the model is closed."""
        self._logging.submit(work)

    def submit(self, job: ReplyJob) -> None:
        """Hand a job's replies to the engine."""
        if self._is_stopping:
            job.deliver(shutting_down())
        else:
            self._commands.put(partial(self._start, job))

    def cancel(self, job: ReplyJob) -> None:
        self._commands.put(partial(self._cancel, job))

    def stop(self) -> None:
        """Ask the engine to end every reply with an error, and return at once."""
        self._is_stopping = True
        self._runtime.interrupt()
        self._commands.put(lambda: None)

    def close(self) -> None:
        self.stop()
        self._thread.join()
        self._planning.shutdown()
        self._compiling.shutdown()
        self._logging.shutdown()

    def _run(self) -> None:
        engine = self._runtime.engine
        while not self._is_stopping:
            try:
                until_saving = engine.cache.saver.step()
                if engine.is_idle or not self._commands.empty():
                    with suppress(queue.Empty):
                        self._commands.get(timeout=until_saving)()
                    continue
                advanced = engine.step()
            except Exception as error:  # whatever it was, the next request must find a server
                if self._is_stopping:
                    break
                advanced = engine.fail_running(error)
            for generation in advanced:
                self._report(generation)
        while not self._commands.empty():
            self._commands.get()()
        for job, _ in self._jobs.values():
            job.deliver(shutting_down())

    def _start(self, job: ReplyJob) -> None:
        for choice, turn in enumerate(job.turns):
            self._jobs[turn.generation] = job, choice
            self._runtime.engine.start(turn.generation)

    def _cancel(self, job: ReplyJob) -> None:
        for turn in job.turns:
            if self._jobs.pop(turn.generation, None):
                self._runtime.engine.cancel(turn.generation)

    def _report(self, generation: Generation) -> None:
        job, choice = self._jobs.pop(generation) if generation.ending else self._jobs[generation]
        now = time.monotonic()
        if generation.ending or (job.streams and now >= job.next_deliveries[choice]):
            try:
                if events := job.turns[choice].take_events():
                    job.deliver(EventBatch(choice, events))
                    job.next_deliveries[choice] = now + _DELIVERY_SECONDS
            except Exception as error:
                job.deliver(failure(error))
