"""Have the disk fetch a model's first tensors while the caller does something else."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ..report import GlmtoolError
from .tensor import LazyTensor

_STEP, _MOST = 1 << 23, 1 << 31


@contextmanager
def reading_ahead(tensors: Iterable[LazyTensor]) -> Iterator[None]:
    """Read local tensors into the system's page cache, in their order, until the block ends."""
    extents = [e for tensor in tensors for e in tensor.extents if not e.source.is_remote]
    files = {(e.source, e.file): e.source.local(e.file).opened() for e in extents}
    is_over = threading.Event()

    def read() -> None:
        buffer, left = memoryview(bytearray(_STEP)), _MOST
        with suppress(GlmtoolError):  # the real read will say what is wrong
            for source, file, start, size in extents:
                for at in range(0, size, _STEP):
                    if is_over.is_set() or left <= 0:
                        return
                    files[source, file].read_into(piece := buffer[: size - at], start + at)
                    left -= len(piece)

    (thread := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
