"""The verb `serve`."""

import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn

from ..chat import Sampling, Thinking
from ..chat.request import Request
from ..library.listing import LibraryModel
from ..library.resolve import fetch_model
from ..options.running import ChatOptions, DeviceOptions, ServerOptions
from ..report import GlmtoolError, OptionError, Reporter, some_of
from ..system.resources import allow_many_open_files
from .admission import Admission
from .app import make_app
from .catalogue import Catalogue
from .connection import Connection
from .loaded import Settings
from .pool import ModelPool
from .responding import Service

_STACK_SIZE = 16 << 20  # llguidance recurses deeply, and some systems give a thread only 2 MB
_GRACE_SECONDS = 3
_IDLE_SECONDS = 120  # longer than clients keep a connection, so that it is they who close it


def serve_model(
    path: str | Path | Sequence[str | Path | LibraryModel],
    server: ServerOptions,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    thinking: Thinking,
    template_arguments: Mapping[str, Any] | None = None,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    *,
    reporter: Reporter,
) -> None:
    """Serve one model, several, or for no path the whole library, until it is stopped."""
    names = [path] if isinstance(path, str | Path) else list(path)
    require_servable(server, options, len(names))
    defaults = Request(
        sampling=sampling,
        max_tokens=server.max_tokens,
        system=server.system,
        thinking=thinking,
        template_arguments=template_arguments or {},
    )
    settings = Settings(
        options=options,
        devices=devices,
        parallel=server.parallel,
        defaults=defaults,
        reporter=reporter,
    )
    with ExitStack() as stack:
        # A port that is in use should fail now, and not after a load that may take minutes.
        listener = _bind(server.host, server.port, stack)
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        fetch = partial(fetch_model, reporter=reporter, mmproj=options.finds_projector)
        sources = [name if isinstance(name, LibraryModel) else fetch(name) for name in names]
        catalogue = Catalogue(sources, server.alias or ())
        _warn_of_faults(catalogue, names, reporter)
        stack.callback(threading.stack_size, threading.stack_size(_STACK_SIZE))
        stack.callback(gc.unfreeze)
        pool = ModelPool(
            settings, server.models_max, server.idle_seconds(has_one_model=len(names) == 1)
        )
        stack.callback(pool.close)
        if len(names) == 1:
            pool.load_now(catalogue.models[0])
        service = Service(
            catalogue=catalogue,
            pool=pool,
            reporter=reporter,
            admission=Admission(server.parallel + server.max_queue, server.max_body_size),
        )
        config = uvicorn.Config(
            make_app(service, server, is_loopback=is_loopback),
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
            offered = some_of([model.name for model in catalogue.models])
            page = f" To chat, open {url} in a browser." * server.page
            reporter.notice(f"Serving {offered} at {url}/v1.{page}")
            if on_ready:
                on_ready(url)

        allow_many_open_files()  # or idle clients could use them up
        with _explained(address, port):  # another server may have taken it during the load
            listener.listen(config.backlog)
        _Server(config, service, announce, stop or threading.Event()).run([listener])


def require_servable(server: ServerOptions, options: ChatOptions, models: int) -> None:
    """Refuse options that cannot hold, before any download. 0 `models` is the whole library."""
    address = _address(server.host, server.port)[-1][0]
    if not (server.api_key or server.no_api_key or ipaddress.ip_address(address).is_loopback):
        raise OptionError(
            f"Anyone who can reach {server.host} could use the server, since it has no key.",
            "Set --api-key or GLMTOOL_API_KEY. If that is what you want, pass --no-api-key.",
        )
    given = {"-md": options.draft_model, "--mmproj": options.mmproj, "--lora": options.adapters}
    if models != 1 and (flag := next((flag for flag, value in given.items() if value), None)):
        raise OptionError(f"{flag} is for one model.", "Name only that model, or leave it out.")


def _warn_of_faults(catalogue: Catalogue, names: Sequence[object], reporter: Reporter) -> None:
    for model in catalogue.models:
        if isinstance(source := model.source, Path):
            if names[1:] and not source.exists():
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
        await super().startup(sockets)
        self._service.pool.start(self._service.catalogue.models)
        self._announce()

    async def on_tick(self, counter: int) -> bool:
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


def _address(host: str, port: int) -> tuple[Any, ...]:
    """Look a host up as `socket.getaddrinfo` does, and prefer IPv4."""
    with _explained(host, port):
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return min(choices, key=lambda choice: choice[0] != socket.AF_INET)


def _bind(host: str, port: int, stack: ExitStack) -> socket.socket:
    family, kind, protocol, _, address = _address(host, port)
    with _explained(host, port):
        listener = stack.enter_context(socket.socket(family, kind, protocol))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise GlmtoolError(
            f"Cannot listen on {host}:{port}: {cause}.", "Choose another --host or --port."
        ) from error
