"""Have llama.cpp read a file's weights where they lie, under keys that the file does not have."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..report import DiskError

_HEADER_WAS_READ = "GGUF version:"  # libmtmd logs this before it opens the file for its weights


class Overlay(NamedTuple):
    """A header that llama.cpp reads in place of a GGUF's own."""

    header: bytes
    """A model's has only keys. A projector's also lists the tensors, and is as long as its own."""
    shards: Sequence[Path]


def load_model(api: Any, path: Path, overlay: Overlay | None, parameters: Any) -> Any:
    """Load a model. llama.cpp takes the keys from the first file, and tensors from them all."""
    if overlay is None:
        return api.llama_model_load_from_file(os.fsencode(path), parameters)
    with _written(overlay.header) as keys:
        paths = [os.fsencode(each) for each in (keys, *overlay.shards)]
        array = (ctypes.c_char_p * len(paths))(*paths)
        return api.llama_model_load_from_splits(array, len(paths), parameters)


@contextmanager
def projector_path(
    path: Path, overlay: Overlay | None
) -> Iterator[tuple[Path, Callable[[str], None]]]:
    """Yield the path to give libmtmd, and a function that must see each line of its log.

    libmtmd takes no keys and no shards, but it opens its path twice: for the header, and then for
    the weights. In between, the descriptor that the path names becomes the projector's. If it did
    not, the load would fail, since the overlay's file has no weights.
    """
    if overlay is None:
        yield path, lambda line: None
        return
    with _written(overlay.header) as header:

        def switch_when_read(line: str) -> None:
            if _HEADER_WAS_READ in line:
                with suppress(OSError), path.open("rb") as projector:  # or else the load fails
                    os.dup2(projector.fileno(), int(header.name), inheritable=False)

        yield header, switch_when_read


@contextmanager
def _written(header: bytes) -> Iterator[Path]:
    """Yield the path of a file's descriptor. The file has no name, so a kill leaves nothing."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            (path := Path("/dev/fd", str(file.fileno()))).write_bytes(header)
            file.seek(0)  # on macOS, opening that path shares the descriptor's position
        except OSError as error:
            cause = f"Cannot write a temporary file: {error.strerror}."
            raise DiskError(cause, "Set TMPDIR.") from error
        yield path
