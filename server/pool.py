"""Load models when requests need them, and unload them when they are idle or in the way."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, TypeVar

from ..engine.capacity import Capacity
from ..native.devices import Gpu
from ..report import Reporter, human_size
from .activity import Activity
from .catalogue import OfferedModel
from .errors import ApiError, LoadError, failure
from .loaded import LoadedModel, collect_garbage, load_model
from .needs import Need, free_memory, need_of

T = TypeVar("T")


@dataclass(eq=False)
class ModelEntry:
    """A model that is loaded or wanted, and the requests that use it."""

    model: OfferedModel
    loaded: LoadedModel | None = None
    loading: asyncio.Task[None] | None = None
    failure: LoadError | None = None
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)
    is_unused: asyncio.Event = field(default_factory=asyncio.Event)
    is_gone: asyncio.Event = field(default_factory=asyncio.Event)
    keep_alive: float | None = None
    """The seconds that a request has asked for, in the place of its settings' own."""
    expiry: asyncio.TimerHandle | None = None
    retired: str = ""
    """Why it takes no more requests, and goes once it has finished those that it has."""

    @property
    def expires_at(self) -> float | None:
        """When it will be unloaded if no request comes, in seconds since 1970."""
        if not self.expiry or self.expiry.cancelled():
            return None
        return time.time() + self.expiry.when() - asyncio.get_running_loop().time()


class ModelPool:
    """The loaded models. While the event loop runs, only it may call these methods.

    A model that must go takes no new request, and finishes those that it has. The new ones wait
    for it to be loaded again, in their turn, so a busy model cannot starve another.
    """

    def __init__(self, reporter: Reporter, activity: Activity) -> None:
        self._reporter, self._activity = reporter, activity
        self._most = math.inf
        self._idle_seconds: dict[str, float] = {}
        self._preloaded: set[str] = set()
        self._gpus: Sequence[Gpu] = ()
        self.failures: dict[str, LoadError] = {}
        """How each model's latest load failed, if it did. All these tables are by `load_key`."""
        self._current: dict[str, ModelEntry] = {}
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
        self._current[model.load_key] = entry = ModelEntry(model)
        self._open(entry)

    def follow(self, offered: Sequence[OfferedModel], most: int, *, is_for_one: bool) -> None:
        """Let go of the models that are not offered, time the others, and preload new ones."""
        self._most, self._is_alone = most or math.inf, len(offered) == 1
        before, self._idle_seconds = self._idle_seconds, {}
        for model in offered:  # of two that share a load, the longer time counts
            own = model.settings.serving.idle_seconds(stays=is_for_one or model.preloads)
            self._idle_seconds[model.load_key] = max(own, self._idle_seconds.get(model.load_key, 0))
        for key, entry in list(self._current.items()):
            if key not in self._idle_seconds:
                self._retire(entry, "which was removed or changed")
            elif before.get(key) != self._idle_seconds[key] and not entry.users:
                self._begin_idling(entry)
        preloads = {model.load_key: model for model in reversed(offered) if model.preloads}
        for key, model in reversed(preloads.items()):
            if key not in self._preloaded and key not in self._current:
                self._wanted(model)
        self._preloaded = set(preloads)

    @contextmanager
    def using(self, model: OfferedModel, keep_alive: float | None = None) -> Iterator[ModelEntry]:
        """Keep a model from being unloaded. `wait_for` then gives it."""
        entry = self._current.get(model.load_key)
        if entry and entry.loaded and entry.loaded.runtime.is_outdated:
            is_lost = entry.loaded.runtime.has_lost_a_worker
            self._retire(entry, "whose worker was lost" if is_lost else "whose file changed")
        entry = self._current.get(model.load_key) or self._wanted(model)
        entry.keep_alive = entry.keep_alive if keep_alive is None else keep_alive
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
        if failed := entry.failure:  # a new one, since the pool would hold this one's frames
            raise LoadError(failed.status, str(failed), code=failed.code)
        assert entry.loaded
        return entry.loaded

    def loaded(self, model: OfferedModel) -> LoadedModel | None:
        """Return a model if it is in memory and takes requests."""
        entry = self._current.get(model.load_key)
        return entry and entry.loaded

    async def unload(self, model: OfferedModel) -> bool:
        """Unload a model once it has finished its replies. False if it was not loaded."""
        entries = [entry for entry in self.entries if entry.model.load_key == model.load_key]
        for entry in entries:
            self._retire(entry, "as was asked")
        for entry in entries:
            await entry.is_gone.wait()
        return bool(entries)

    def most_memory(self, model: OfferedModel) -> Capacity:
        """Return the memory that a model would find if every other were unloaded."""
        held = sum(entry.loaded.runtime.memory for entry in self._in_memory if entry.loaded)
        gpus, main = free_memory(model.settings)
        if gpus and not (self._gpus and self._in_memory):
            self._gpus = gpus
        return Capacity(self._gpus if gpus else gpus, main + held)

    def stop(self) -> None:
        """End every reply with an error, and return at once."""
        for entry in self.entries:
            if loaded := entry.loaded:
                loaded.stop()

    def close(self) -> None:
        self._thread.shutdown()
        for entry in list(self._in_memory):
            self._taken_from(entry).close()

    def _wanted(self, model: OfferedModel) -> ModelEntry:
        self._current[model.load_key] = entry = ModelEntry(model)
        entry.loading = self._spawn(self._load(entry))
        return entry

    async def _load(self, entry: ModelEntry) -> None:
        model = entry.model
        try:
            async with self._one_at_a_time:
                if entry.retired and not entry.users:  # it was to be preloaded
                    entry.is_gone.set()
                    return
                need = await self._off_the_loop(need_of, model)
                self._require_possible(model, need)
                while self._in_memory and (cause := self._lack_of_room(model, need)):
                    least_missed = min(self._in_memory, key=lambda p: (p.users > 0, p.last_used))
                    await self._unload(least_missed, f"{cause} for {model.name}")
                self._reporter.notice(f"Loading {model.name}.")
                await self._off_the_loop(self._open, entry)
        except Exception as error:
            self._withdraw(entry)  # the next request tries again
            entry.is_gone.set()
            failed = failure(error)
            message = f"{model.name} could not be loaded. {failed}"
            self.failures[model.load_key] = entry.failure = LoadError(
                failed.status, message, code=failed.code or "model_failed"
            )
            self._activity.record_error("load_failed", model.name, None, entry.failure)
            self._reporter.warning(message)
            return
        self.failures.pop(model.load_key, None)
        if not entry.users:
            self._begin_idling(entry)

    def _require_possible(self, model: OfferedModel, need: Need) -> None:
        """A model that is served alone may overflow the memory, and so may one with workers."""
        most = self.most_memory(model)
        if not (self._is_alone or need.hardware.rpc or need.fits_in(most)):
            raise ApiError(
                HTTPStatus.INSUFFICIENT_STORAGE,
                f"It needs {human_size(need.least)} of memory, and with no other model there is "
                f"{human_size(most.total)}. Take a smaller type or context, or serve it alone.",
                code="model_too_large",
            )

    def _lack_of_room(self, model: OfferedModel, need: Need) -> str | None:
        if len(self._in_memory) >= self._most:
            return "to stay within --models-max and make room"
        return None if need.is_met_by(free_memory(model.settings)) else "to free memory"

    def _retire(self, entry: ModelEntry, why: str) -> None:
        self._withdraw(entry)
        entry.retired = why
        if entry.loaded and not entry.users:
            self._spawn(self._expire(entry))

    def _withdraw(self, entry: ModelEntry) -> None:
        if self._current.get(entry.model.load_key) is entry:
            del self._current[entry.model.load_key]

    async def _unload(self, entry: ModelEntry, why: str) -> None:
        self._withdraw(entry)
        while entry.users:
            await entry.is_unused.wait()
        if entry.expiry:
            entry.expiry.cancel()
        await self._off_the_loop(self._taken_from(entry).close)
        await self._off_the_loop(collect_garbage)
        self._reporter.notice(f"Unloaded {entry.model.name}, {why}.")
        entry.is_gone.set()

    def _begin_idling(self, entry: ModelEntry) -> None:
        entry.is_unused.set()
        if entry.expiry:
            entry.expiry.cancel()
        usual = self._idle_seconds.get(entry.model.load_key, 0)
        seconds = 0 if entry.retired else usual if entry.keep_alive is None else entry.keep_alive
        if entry.loaded and seconds < math.inf:
            later = asyncio.get_running_loop().call_later
            entry.expiry = later(seconds, lambda: self._spawn(self._expire(entry)))

    async def _expire(self, entry: ModelEntry) -> None:
        last_used = entry.last_used
        async with self._one_at_a_time:
            if entry.loaded and not entry.users and entry.last_used == last_used:
                await self._unload(entry, entry.retired or "which was idle")

    def _open(self, entry: ModelEntry) -> None:
        entry.loaded = load_model(entry.model, self._reporter)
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
