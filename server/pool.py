"""Load models when requests need them, and unload them when they are idle or in the way."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

from ..engine.capacity import Capacity
from ..report import human_size
from .catalogue import OfferedModel
from .errors import ApiError, failure
from .loaded import LoadedModel, Need, Settings, collect_garbage, free_memory, need_of

T = TypeVar("T")


@dataclass(eq=False)
class ModelEntry:
    """A model that is loaded or wanted, and the requests that use it."""

    model: OfferedModel
    loaded: LoadedModel | None = None
    loading: asyncio.Task[None] | None = None
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)
    is_unused: asyncio.Event = field(default_factory=asyncio.Event)
    expiry: asyncio.TimerHandle | None = None
    retired: str = ""
    """Why it takes no more requests, and goes once it has finished those that it has."""


class ModelPool:
    """The loaded models. While the event loop runs, only it may call these methods.

    A model that must go takes no new request, and finishes those that it has. The new ones wait
    for it to be loaded again, in their turn, so a busy model cannot starve another.
    """

    def __init__(self, settings: Settings, most: int, idle_seconds: float) -> None:
        self._settings, self._most, self._idle_seconds = settings, most or math.inf, idle_seconds
        self._current: dict[Path, ModelEntry] = {}
        self._in_memory: list[ModelEntry] = []
        self._one_at_a_time = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "glmtool-loader")
        self._is_alone = True
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def entries(self) -> list[ModelEntry]:
        return list(dict.fromkeys([*self._in_memory, *self._current.values()]))

    def load_now(self, model: OfferedModel) -> None:
        """Load a model before the event loop starts. A failure is the caller's."""
        self._current[model.path] = entry = ModelEntry(model)
        self._open(entry)

    def start(self, offered: Sequence[OfferedModel]) -> None:
        """Begin to time the models that were loaded before the event loop ran."""
        self.keep_only(offered)
        for entry in self._in_memory:
            self._begin_idling(entry)

    @contextmanager
    def using(self, model: OfferedModel) -> Iterator[ModelEntry]:
        """Keep a model from being unloaded. `wait_for` then gives it."""
        entry = self._current.get(model.path)
        if entry and entry.loaded and entry.loaded.runtime.is_outdated:
            is_lost = entry.loaded.runtime.has_lost_a_worker
            self._retire(entry, "whose worker was lost" if is_lost else "whose file changed")
        entry = self._current.get(model.path) or self._wanted(model)
        entry.users += 1
        entry.is_unused.clear()
        if entry.expiry:
            entry.expiry.cancel()
        try:
            yield entry
        finally:
            entry.users -= 1
            entry.last_used = time.monotonic()
            if not entry.users:
                self._begin_idling(entry)

    async def wait_for(self, entry: ModelEntry) -> LoadedModel:
        """Return an entry's model once it has loaded."""
        if entry.loading:
            await asyncio.shield(entry.loading)  # other requests wait for it too
        assert entry.loaded
        return entry.loaded

    def keep_only(self, offered: Sequence[OfferedModel]) -> None:
        """Let go of the models that have left the library."""
        self._is_alone, paths = len(offered) == 1, {model.path for model in offered}
        for entry in [entry for path, entry in self._current.items() if path not in paths]:
            self._retire(entry, "which was removed or replaced")

    def stop(self) -> None:
        """End every reply with an error, and return at once."""
        for entry in self.entries:
            if loaded := entry.loaded:
                loaded.worker.stop()

    def close(self) -> None:
        self._thread.shutdown()
        for entry in list(self._in_memory):
            self._taken_from(entry).close()

    def _wanted(self, model: OfferedModel) -> ModelEntry:
        self._current[model.path] = entry = ModelEntry(model)
        entry.loading = self._spawn(self._load(entry))
        return entry

    async def _load(self, entry: ModelEntry) -> None:
        try:
            async with self._one_at_a_time:
                need = await self._off_the_loop(need_of, entry.model, self._settings)
                self._require_possible(need)
                while self._in_memory and (cause := self._lack_of_room(need)):
                    least_missed = min(self._in_memory, key=lambda p: (p.users > 0, p.last_used))
                    await self._unload(least_missed, f"{cause} for {entry.model.name}")
                self._settings.reporter.notice(f"Loading {entry.model.name}.")
                await self._off_the_loop(self._open, entry)
        except Exception as error:
            self._withdraw(entry)  # the next request tries again
            failed = failure(error)
            message = f"{entry.model.name} could not be loaded. {failed}"
            raise ApiError(failed.status, message, code=failed.code or "model_failed") from None
        if not entry.users:
            self._begin_idling(entry)

    def _require_possible(self, need: Need) -> None:
        """A model that is served alone may overflow the memory, and so may one with workers."""
        held = sum(entry.loaded.runtime.memory for entry in self._in_memory if entry.loaded)
        gpus, main = free_memory(self._settings)
        most = Capacity(gpus, main + held)
        if not (self._is_alone or need.hardware.rpc or need.fits_in(most)):
            raise ApiError(
                HTTPStatus.INSUFFICIENT_STORAGE,
                f"It needs {human_size(need.least)} of memory, and with no other model there is "
                f"{human_size(most.total)}. Take a smaller type or context, or serve it alone.",
                code="model_too_large",
            )

    def _lack_of_room(self, need: Need) -> str | None:
        if len(self._in_memory) >= self._most:
            return "to stay within --models-max and make room"
        return None if need.is_met_by(free_memory(self._settings)) else "to free memory"

    def _retire(self, entry: ModelEntry, why: str) -> None:
        self._withdraw(entry)
        entry.retired = why
        if entry.loaded and not entry.users:
            self._spawn(self._expire(entry))

    def _withdraw(self, entry: ModelEntry) -> None:
        if self._current.get(entry.model.path) is entry:
            del self._current[entry.model.path]

    async def _unload(self, entry: ModelEntry, why: str) -> None:
        self._withdraw(entry)
        while entry.users:
            await entry.is_unused.wait()
        if entry.expiry:
            entry.expiry.cancel()
        await self._off_the_loop(self._taken_from(entry).close)
        await self._off_the_loop(collect_garbage)
        self._settings.reporter.notice(f"Unloaded {entry.model.name}, {why}.")

    def _begin_idling(self, entry: ModelEntry) -> None:
        entry.is_unused.set()
        seconds = 0 if entry.retired else self._idle_seconds
        if entry.loaded and seconds < math.inf:
            later = asyncio.get_running_loop().call_later
            entry.expiry = later(seconds, lambda: self._spawn(self._expire(entry)))

    async def _expire(self, entry: ModelEntry) -> None:
        last_used = entry.last_used
        async with self._one_at_a_time:
            if entry.loaded and not entry.users and entry.last_used == last_used:
                await self._unload(entry, entry.retired or "which was idle")

    def _open(self, entry: ModelEntry) -> None:
        entry.loaded = LoadedModel(entry.model, self._settings)
        self._in_memory.append(entry)

    def _taken_from(self, entry: ModelEntry) -> LoadedModel:
        loaded, entry.loaded = entry.loaded, None
        self._in_memory.remove(entry)
        assert loaded
        return loaded

    async def _off_the_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))  # the loop holds a task only weakly
        task.add_done_callback(self._tasks.discard)
        return task
