"""The workers that --rpc names: what they offer, and their devices as llama.cpp takes them."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p
from itertools import count

from ...options.rpc import Address, worker_addresses
from ...report import OptionError, SetupError
from .. import devices
from ..devices import Gpu
from ..install.builds import RPC
from ..libllama import backend, ggml
from .link import WorkerError, WorkerLink
from .protocol import DEVICE, PAIR, RpcCommand
from .relay import Relay

_CLOSING_SECONDS = 10
_serial_numbers = count()


def require_rpc_backend() -> None:
    """Refuse a build of llama.cpp that can neither use a worker nor be one."""
    if not any(each.name == RPC for each in devices.backends()):
        raise SetupError(
            "This build of llama.cpp has no RPC backend, which prebuilt wheels leave out.",
            "To compile one with -DGGML_RPC=ON, run `glmtool doctor --compile`.",
        )


def remote_gpus(rpc: Sequence[str]) -> list[Gpu]:
    """Ask each worker for its devices and their free memory. A worker's CPU counts as a GPU."""
    if not rpc:
        return []
    require_rpc_backend()
    found, named = [], dict[tuple[str, int], Address]()
    for address in worker_addresses(rpc):
        with closing(WorkerLink(address)) as link:
            if (other := named.setdefault(link.peer, address)) != address:
                raise OptionError(
                    f"--rpc names one worker twice, as {other} and {address}.", "Leave one out."
                )
            (offered,) = DEVICE.unpack(link.ask(RpcCommand.DEVICE_COUNT, b"", DEVICE.size))
            for index in range(offered):
                memory = link.ask(RpcCommand.GET_DEVICE_MEMORY, DEVICE.pack(index), PAIR.size)
                free, total = PAIR.unpack(memory)
                found.append(Gpu(_name(address, index), "a worker", free, total, is_remote=True))
    most = backend().llama_max_devices() - 1  # the CPU is one
    if (total := len(found) + len(devices.gpus())) > most:
        raise OptionError(f"With --rpc there are {total} devices, and llama.cpp takes {most}.")
    return found


class Workers:
    """One model's connections to its workers. Call `close` once the model is freed."""

    def __init__(self, rpc: Sequence[str] = ()) -> None:
        self.devices: dict[str, int] = {}
        """Each ggml device, by the name that `remote_gpus` gives it."""
        self._relays: list[Relay] = []
        with ExitStack() as stack:
            for address in worker_addresses(rpc):
                require_rpc_backend()
                self._connect(address, stack)
            self.require_alive()
            self._connections = stack.pop_all()

    @property
    def failure(self) -> WorkerError | None:
        """The error of a worker that was lost. Results since then are zeros, and of no use."""
        return next(filter(None, (relay.failure for relay in self._relays)), None)

    def require_alive(self) -> None:
        """Raise the error of a worker that was lost."""
        if failure := self.failure:
            raise WorkerError(failure.cause, failure.remedy)

    def our_name(self, ggml_name: str) -> str:
        """Translate a device's name in llama.cpp's log, which counts up with each connection."""
        name_of = ggml("ggml_backend_dev_name", c_char_p, c_void_p)
        names = {name_of(device).decode(): name for name, device in self.devices.items()}
        return names.get(ggml_name, ggml_name)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Hang up if the block fails, since no model then owns the connections."""
        with ExitStack() as stack:
            stack.callback(self.close)
            yield
            stack.pop_all()

    def close(self) -> None:
        self._connections.close()

    def _connect(self, address: Address, stack: ExitStack) -> None:
        self._relays.append(relay := Relay(address))
        stack.callback(relay.wait, _CLOSING_SECONDS)
        # ggml keeps what it learns of an endpoint for ever, and ignores what follows the port.
        endpoint = f"127.0.0.1:{relay.port}/{next(_serial_numbers)}".encode()
        with _signals_blocked():
            # All of an endpoint's users share one connection, which this backend holds open.
            held = ggml("ggml_backend_rpc_init", c_void_p, c_char_p, c_uint32)(endpoint, 0)
        if not held:
            raise WorkerError(f"llama.cpp cannot connect to the worker at {address}.")
        stack.callback(ggml("ggml_backend_free", None, c_void_p), held)
        registry = ggml("ggml_backend_rpc_add_server", c_void_p, c_char_p)(endpoint)
        device_at = ggml("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)
        for index in range(ggml("ggml_backend_reg_dev_count", c_size_t, c_void_p)(registry)):
            self.devices[_name(address, index)] = device_at(registry, index)


def _name(address: Address, index: int) -> str:
    """llama.cpp's -ot knows a remote device by this name."""
    return f"RPC{index}[{address}]"


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """ggml's thread for a connection inherits this. It takes an interrupted read for a loss."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
