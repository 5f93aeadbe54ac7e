"""The verb `serve`."""

import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn

from ..chat import Hardware, Sampling, Thinking
from ..chat.loading import Loading
from ..chat.request import Request, require_between
from ..chat.runtime import Runtime
from ..report import GlmtoolError, Reporter
from .app import make_app
from .dialect import Served
from .responding import Service
from .worker import Worker

_SPARE_SLOTS = 4
_GRACE_SECONDS = 3
_IDLE_SECONDS = 120  # longer than clients keep a connection, so that it is they who close it


def serve(
    path: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    api_key: str | None = None,
    cors_origins: Sequence[str] = (),
    alias: str | None = None,
    parallel: int = 4,
    max_queue: int = 64,
    max_body_size: int = 32_000_000,
    context: int | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    lookup: bool = True,
    template: str | None = None,
    format: str | None = None,
    parse_special: bool = False,
    sampling: Sampling | None = None,
    thinking: Thinking | None = None,
    template_arguments: Mapping[str, Any] | None = None,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    reporter: Reporter | None = None,
) -> None:
    """Serve a GGUF over OpenAI's and Anthropic's APIs, until SIGTERM or until `stop` is set.

    `on_ready` is called with the server's URL once it answers. Port 0 is any free one. `sampling`,
    `thinking` and `template_arguments` are defaults that a request can override. The rest are the
    command's options: see docs/serve.md.
    """
    path, reporter = Path(path), reporter or Reporter()
    require_between("The port", port, 0, 65535)
    require_between("The queue's length", max_queue, 0, 1 << 20)
    require_between("The limit on a body's size", max_body_size, 1, 1 << 32)
    if api_key is not None and not api_key.strip():
        raise GlmtoolError("The API key is empty. Give one, or leave the option out.")
    loading = Loading(
        context=context,
        threads=threads,
        gpu_layers=gpu_layers,
        hardware=hardware or Hardware(),
        lookup=lookup,
        template=template,
        format=format,
        parse_special=parse_special,
        parallel=parallel,
        spare_slots=_SPARE_SLOTS,
    )
    defaults = Request(
        sampling=sampling,
        thinking=thinking or Thinking(),
        template_arguments=template_arguments or {},
    )
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port))  # before a load that may take minutes
        address, port = listener.getsockname()[:2]
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            reporter.warning(f"Anyone who can reach {address} can use the model. Set --api-key.")
        runtime = stack.enter_context(closing(Runtime(path, loading, reporter)))
        worker = stack.enter_context(closing(Worker(runtime)))
        service = Service(
            served=Served(alias or path.stem, runtime.planner, defaults),
            worker=worker,
            reporter=reporter,
            max_body=max_body_size,
            places=parallel + max_queue,
        )
        config = uvicorn.Config(
            make_app(service, api_key, list(cors_origins)),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

        def announce() -> None:
            reporter.notice(f"Serving {service.served.name} at {url}/v1.")
            if on_ready:
                on_ready(url)

        gc.freeze()  # or each full collection would walk the whole vocabulary
        stack.callback(gc.unfreeze)
        _listen(listener, config.backlog)
        _Server(config, worker, announce, stop or threading.Event()).run([listener])


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        worker: Worker,
        announce: Callable[[], None],
        stop: threading.Event,
    ) -> None:
        super().__init__(config)
        self._worker, self._announce, self._stop = worker, announce, stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._announce()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._worker.stop()  # or uvicorn would wait for replies that may take minutes
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:  # uvicorn would raise it again, and the exit would be a failure
            self.should_exit = True
        else:
            super().handle_exit(sig, frame)


def _bind(host: str, port: int) -> socket.socket:
    listener = None
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(choices, key=lambda c: c[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        raise _cannot_listen(f"{host}:{port}", error) from error
    return listener


def _listen(listener: socket.socket, backlog: int) -> None:
    try:
        listener.listen(backlog)
    except OSError as error:  # another server took the port while the model was loading
        raise _cannot_listen("{}:{}".format(*listener.getsockname()), error) from error


def _cannot_listen(where: str, error: Exception) -> GlmtoolError:
    cause = getattr(error, "strerror", None) or error
    return GlmtoolError(f"Cannot listen on {where}: {cause}. Choose another --host or --port.")
