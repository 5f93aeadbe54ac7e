"""Keep routed experts on the disk, and those that are used most in a cache. c/ does the work.

Filling and evicting the system's page cache took 0.7 s of processor time a GB, against 0.03 s for
direct reads into ours. The next layer's experts are not guessed: that made decoding 3 to 20%
slower, since the disk is already busy and wrong guesses add reads.
"""

import ctypes
import math
import mmap
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from ctypes import Structure, byref, c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..report import DiskError
from .graph import GgmlTensor, operation
from .libllama import OutOfMemoryError, llama

UPLOAD_BATCH = 32
"""From this many tokens, a GPU copies the CPU's weights and computes the batch itself."""
_BLOCK = 4096
_FILE_ENDED = -1
_RESIZE_SECONDS = 0.1
_ORDER_OF_USE = ("gate_up", "gate", "up", "down")


class ExpertTensor(NamedTuple):
    """Where one tensor of a layer's experts is stored."""

    layer: int
    kind: str
    """One of gate_up, gate, up and down."""
    path: Path
    descriptor: int
    offset: int
    size: int


@dataclass(frozen=True)
class DiskExperts:
    """The experts that stay on the disk, by their tensors' names, and how to cache them."""

    tensors: Mapping[str, ExpertTensor]
    budget: Callable[[int], int]
    """Gives the bytes that the cache may hold, from those that it holds."""
    preference: float = 0.0
    """What a cached expert's score gains, as a share of the range of the router's scores."""
    upload_batch: int | None = None
    """The least batch that a GPU computes, if there is one."""

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())

    @property
    def patterns(self) -> list[str]:
        """Regular expressions for the names. They are few, as llama.cpp compiles each often."""
        layers: dict[str, list[str]] = {}
        for tensor in self.tensors.values():
            layers.setdefault(tensor.kind, []).append(str(tensor.layer))
        return [rf"^blk\.({'|'.join(n)})\.ffn_{kind}_exps\.weight$" for kind, n in layers.items()]


@dataclass(frozen=True)
class ExpertReads:
    """How many experts some batches needed, how many of them were on the disk, and their bytes."""

    needed: int = 0
    missed: int = 0
    bytes: int = 0

    def __add__(self, other: "ExpertReads") -> "ExpertReads":
        return ExpertReads(
            self.needed + other.needed, self.missed + other.missed, self.bytes + other.bytes
        )

    @property
    def miss_share(self) -> float:
        return self.missed / (self.needed or 1)


def can_cache_experts() -> bool:
    """False if glmtool was installed without a C compiler."""
    return _library() is not None


class ExpertCache:
    """Reads a loaded model's experts as its routers choose them.

    It follows its budget from a thread of its own, so it gives memory back even while it is idle.
    """

    def __init__(self, experts: DiskExperts, addresses: Mapping[str, int]) -> None:
        """`addresses` are those of the model's ggml tensors, which have no data yet."""
        self.experts, self._c = experts, _library()
        self.last = self.total = ExpertReads()
        """The reads of the last batch, and of all."""
        self.on_disk = experts.size
        """The bytes of the experts that are not in memory now."""
        self._ceiling, self._resizing = math.inf, threading.Lock()
        self._is_closed = threading.Event()
        with ExitStack() as stack:
            files = {t.descriptor: t for t in experts.tensors.values()}
            files = {number: _open(tensor, stack) for number, tensor in files.items()}
            largest = max(tensor.size for tensor in experts.tensors.values())
            self.pointer = self._c.experts_new(byref(_ggml()), largest, experts.upload_batch or 0)
            _require_memory(self.pointer)
            stack.callback(self._c.experts_free, self.pointer)
            for name in sorted(
                addresses, key=lambda n: _ORDER_OF_USE.index(experts.tensors[n].kind)
            ):
                tensor = experts.tensors[name]
                self._add(tensor, addresses[name], files[tensor.descriptor])
            self.resize()
            resizer = threading.Thread(
                target=self._follow_budget, name="glmtool-experts", daemon=True
            )
            resizer.start()
            stack.callback(resizer.join)
            stack.callback(self._is_closed.set)
            self._resources = stack.pop_all()

    @property
    def callback(self) -> Any:
        """What a context must call for each node of its graph, with `pointer` as its data."""
        return self._c.experts_on_node

    @contextmanager
    def batch(self, observer: Any, *, may_prefer: bool, reserved: int) -> Iterator[None]:
        """Span one batch. `observer` is another callback for its nodes, or None.

        `reserved` bytes are freed first, as the batch will take them faster than we could follow.
        The cache gets them back afterwards.
        """
        if reserved:
            self._ceiling = self._budget() - reserved
            self.resize()
        self._c.experts_begin_batch(self.pointer, observer, self.experts.preference * may_prefer)
        try:
            yield
        finally:
            error = self._c.experts_end_batch(self.pointer, counts := (c_int64 * 3)())
            self.last, self._ceiling = ExpertReads(*counts), math.inf
            self.total += self.last
        if reserved:
            self._c.experts_release_compute_buffer(self.pointer)
        if error:
            path = next(iter(self.experts.tensors.values())).path
            cause = "it has become shorter" if error == _FILE_ENDED else os.strerror(error)
            raise DiskError(f"Cannot read the experts of {path}: {cause}.")

    def resize(self) -> None:
        """Make the cache as large as its budget allows."""
        with self._resizing:
            self._c.experts_resize(self.pointer, min(self._budget(), self._ceiling))
            self.on_disk = self.experts.size - self._c.experts_held(self.pointer, False)

    def close(self) -> None:
        self._resources.close()

    def _budget(self) -> int:
        return self.experts.budget(self._c.experts_held(self.pointer, True))

    def _add(self, tensor: ExpertTensor, address: int, file: "_OpenFile") -> None:
        weight = GgmlTensor.from_address(address)
        weight.data, size = file.address + tensor.offset, weight.strides[2]
        # Slots are a whole number of blocks apart, so for direct reads the experts must be too.
        is_direct = file.direct is not None and not size % _BLOCK
        descriptor, alignment = (file.direct, _BLOCK) if is_direct else (file.buffered, 1)
        add = self._c.experts_add
        _require_memory(
            add(self.pointer, tensor.layer, address, descriptor, tensor.offset, alignment)
        )

    def _follow_budget(self) -> None:
        while not self._is_closed.wait(_RESIZE_SECONDS):
            self.resize()


class _OpenFile(NamedTuple):
    address: int
    """Of its mapping."""
    buffered: int
    direct: int | None
    """A descriptor that reads past the system's cache, if the file system has that."""


def _open(tensor: ExpertTensor, stack: ExitStack) -> _OpenFile:
    mapping = stack.enter_context(mmap.mmap(tensor.descriptor, 0, prot=mmap.PROT_READ))
    address = np.frombuffer(mapping, np.uint8).ctypes.data
    stack.callback(os.close, buffered := os.dup(tensor.descriptor))
    with suppress(AttributeError, OSError), mmap.mmap(-1, _BLOCK) as block:
        direct = os.open(f"/proc/self/fd/{tensor.descriptor}", os.O_RDONLY | os.O_DIRECT)
        stack.callback(os.close, direct)
        os.preadv(direct, [block], _BLOCK)  # some file systems refuse only here
        return _OpenFile(address, buffered, direct)
    return _OpenFile(address, buffered, None)


def _require_memory(succeeded: object) -> None:
    if not succeeded:
        raise OutOfMemoryError(
            "The system refuses the address space for a cache of experts.",
            "Lift `ulimit -v` or strict overcommit, or use a smaller type.",
        )


class _Ggml(Structure):
    """`struct ggml` of c/tensor.h."""

    _fields_ = (("functions", c_void_p * 4), ("mul_mat_id", c_int), ("soft_max", c_int))


def _ggml() -> _Ggml:
    names = ("tensor_get", "tensor_set", "buffer_get_base", "buffer_get_size")
    functions = (ctypes.cast(llama()._lib[f"ggml_backend_{name}"], c_void_p) for name in names)
    return _Ggml(tuple(functions), operation("MUL_MAT_ID"), operation("SOFT_MAX"))


@cache
def _library() -> Any:
    if not ((spec := find_spec(f"{__package__}._experts")) and spec.origin):
        return None
    library = ctypes.CDLL(spec.origin)
    for name, result, arguments in (
        ("new", c_void_p, (c_void_p, c_size_t, c_int)),
        ("add", c_bool, (c_void_p, c_int, c_void_p, c_int, c_int64, c_size_t)),
        ("begin_batch", None, (c_void_p, c_void_p, c_float)),
        ("end_batch", c_int, (c_void_p, c_void_p)),
        ("resize", None, (c_void_p, c_int64)),
        ("held", c_int64, (c_void_p, c_bool)),
        ("release_compute_buffer", None, (c_void_p,)),
        ("free", None, (c_void_p,)),
    ):
        function = getattr(library, f"experts_{name}")
        function.restype, function.argtypes = result, arguments
    return library
