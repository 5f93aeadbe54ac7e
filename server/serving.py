"""The verb `serve`."""

import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn

from ..chat import Sampling, Thinking
from ..library.resolve import fetch_model
from ..library.tables import table_of_model
from ..options.declare import changed_values
from ..options.running import ChatOptions, DeviceOptions, ServerOptions, ServingOptions
from ..report import NotFoundError, OptionError, Reporter, some_of
from ..system.resources import allow_many_open_files
from .app import Application
from .catalogue import Catalogue, ModelSource, OfferedModel
from .configuration import Configuration
from .connection import Connection
from .listening import bind, explained
from .service import Service

_STACK_SIZE = 16 << 20  # llguidance recurses deeply, and some systems give a thread only 2 MB
_GRACE_SECONDS = 3
_IDLE_SECONDS = 120  # longer than clients keep a connection, so that it is they who close it
_TICKS_BETWEEN_LOOKS = 10  # at the config file: uvicorn's are a tenth of a second

Fetch = Callable[[Any, ChatOptions], ModelSource]
"""Takes a model's name and its options, and returns it once it is on this machine."""


def serve_model(
    path: str | Path | Sequence[str | Path],
    server: ServerOptions,
    serving: ServingOptions,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    thinking: Thinking,
    template_arguments: Mapping[str, Any] | None = None,
    config: Path | None = None,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    *,
    reporter: Reporter,
) -> None:
    """Do as `run_server` does. The options that are left at their defaults yield to `config`."""
    given = changed_values(server, serving, options, devices, sampling, thinking)
    given |= {"template_arguments": template_arguments} if template_arguments else {}
    run_server(
        [path] if isinstance(path, str | Path) else list(path),
        Configuration(config, given, reporter),
        lambda name, own: fetch_model(name, reporter, mmproj=own.finds_projector),
        reporter,
        on_ready=on_ready,
        stop=stop,
    )


def run_server(
    names: Sequence[str | Path],
    configuration: Configuration,
    fetch: Fetch,
    reporter: Reporter,
    *,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Serve one model, several, or for no name all that there are, until it is stopped."""
    server = configuration.settings.server
    _require_one_model(configuration.settings.usual.options, len(names))
    with ExitStack() as stack:
        # A port that is in use should fail now, and not after a load that may take minutes.
        listener = bind(server.host, server.port, stack)
        address, port = listener.getsockname()[:2]
        sources = [_fetched(name, configuration, fetch) for name in names]
        stack.callback(threading.stack_size, threading.stack_size(_STACK_SIZE))
        stack.callback(gc.unfreeze)
        service = Service(sources, configuration, reporter)
        stack.callback(service.close)
        catalogue = service.catalogue
        _warn_of_faults(catalogue, names, reporter)
        if len(names) == 1:
            service.pool.load_now(_only(catalogue))
        config = uvicorn.Config(
            Application(service, is_loopback=ipaddress.ip_address(address).is_loopback),
            http=Connection,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

        def announce() -> None:
            offered = some_of([model.name for model in catalogue.models]) or "no model yet"
            page = f" To chat, open {url} in a browser." * server.page
            reporter.notice(f"Serving {offered} at {url}/v1.{page}")
            if on_ready:
                on_ready(url)

        allow_many_open_files()  # or idle clients could use them up
        with explained(address, port):  # another server may have taken it during the load
            listener.listen(config.backlog)
        _Server(config, service, announce, stop or threading.Event()).run([listener])


def _require_one_model(options: ChatOptions, models: int) -> None:
    given = {"-md": options.draft_model, "--mmproj": options.mmproj, "--lora": options.adapters}
    if models != 1 and (flag := next((flag for flag, value in given.items() if value), None)):
        raise OptionError(
            f"{flag} is for one model.",
            "Name only that model, or put it in that model's table in the config file.",
        )


def _fetched(name: str | Path, configuration: Configuration, fetch: Fetch) -> ModelSource:
    settings = configuration.settings
    named = settings.config.find(name)
    table = named or (table_of_model(name, settings.config) if isinstance(name, str) else None)
    own = next((own for each, own in settings.tables if each is table), settings.usual)
    model = fetch(named.model if named else name, own.options)
    return named or model


def _only(catalogue: Catalogue) -> OfferedModel:
    (model,) = catalogue.models
    if model.lack:
        raise NotFoundError(model.lack)
    return model


def _warn_of_faults(catalogue: Catalogue, names: Sequence[object], reporter: Reporter) -> None:
    if not catalogue.models:
        reporter.warning("The library is empty. `glmtool pull NAME` adds a model, with no restart.")
    for model in catalogue.models if len(names) != 1 else ():
        if isinstance(source := model.source, Path):
            if not (model.lack or source.exists()):
                reporter.warning(f"{source} does not exist, so requests for it will fail.")
        elif not names and source.stored.is_outdated():  # a name has had its warning
            reporter.warning(source.renewal_advice)


class _Server(uvicorn.Server):
    """A uvicorn server that announces itself, obeys a stop event, and ends replies on shutdown."""

    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        announce: Callable[[], None],
        stop: threading.Event,
    ) -> None:
        super().__init__(config)
        self._service, self._announce, self._stop = service, announce, stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.apply_settings()
        await super().startup(sockets)
        self._announce()

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_BETWEEN_LOOKS == 0:  # an edit may preload or unload, with no request
            await self._service.follow_config()
        return await super().on_tick(counter) or self._stop.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Otherwise uvicorn would wait for uploads and replies that may take minutes.
        self._service.admission.close()
        self._service.pool.stop()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Also stop on SIGHUP, unless nohup has said to ignore it."""
        with super().capture_signals(), ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                before = signal.signal(signal.SIGHUP, self.handle_exit)
                stack.callback(signal.signal, signal.SIGHUP, before)
            yield

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig != signal.SIGINT:  # uvicorn would raise it again, and the exit would be a failure
            self.should_exit = True
        else:
            super().handle_exit(sig, frame)
