"""pytorch_model.bin: a zip of one pickle and the raw storages that it points into."""

import io
import math
import zipfile

from ....report import DamagedError, LimitError, UnsupportedError, excerpt
from ....storage.source import RangeReader, Source
from ....storage.tensor import NUMPY_TYPES
from ....storage.text import refuse_lfs_pointer
from .stored import CheckpointTensor
from .unpickle import TorchTensor, unpickle_tensors

_MAX_PICKLE = 100_000_000
_READ_AHEAD = 256_000


def read_torch_file(source: Source, file: str) -> dict[str, CheckpointTensor]:
    """List the tensors in a file that torch saved, without reading their values."""
    where = source.describe(file)
    stream = io.BufferedReader(RangeReader(source, file), _READ_AHEAD)
    start = stream.read(64)
    refuse_lfs_pointer(start, where)
    if not start.startswith(b"PK"):
        raise UnsupportedError(
            f"{where} is not in the format of torch 1.6 and later.", "Save it again as safetensors."
        )
    try:
        with zipfile.ZipFile(stream) as archive:
            # Every entry is under one folder, which is named after the file.
            entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
                raise UnsupportedError(
                    f"{where} has been compressed.", "Use the file that torch saved."
                )
            if entries["data.pkl"].file_size > _MAX_PICKLE:
                raise LimitError(f"The index in {where} is over the limit of 100 MB.")
            if "byteorder" in entries and archive.open(entries["byteorder"]).read(3) == b"big":
                raise UnsupportedError(f"{where} is big-endian.", "Save it again as safetensors.")
            views = unpickle_tensors(archive.read(entries["data.pkl"]), where)
    except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise DamagedError(f"{where} is cut short or damaged.", "Download it again.") from error
    return {
        name: _stored(source, file, name, view, entries.get(f"data/{view.storage.key}"))
        for name, view in views.items()
    }


def _stored(
    source: Source, file: str, name: str, view: TorchTensor, entry: zipfile.ZipInfo | None
) -> CheckpointTensor:
    storage, offset, shape, strides = view
    item_size = NUMPY_TYPES[storage.dtype].itemsize if storage.dtype in NUMPY_TYPES else 1
    axes = list(zip(shape, strides, strict=True))
    last = offset + sum((length - 1) * stride for length, stride in axes)
    if (
        entry is None
        or not 0 <= entry.header_offset <= source.size(file) - entry.file_size
        or (all(shape) and (last + 1) * item_size > entry.file_size)
    ):
        raise DamagedError(
            f"{excerpt(name)} lies outside its data in {source.describe(file)}.",
            "Download it again.",
        )
    in_order = all(
        length == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (length, stride) in enumerate(axes)
    )
    place = (offset * item_size, entry.header_offset, None if in_order else strides)
    return CheckpointTensor(source, file, storage.dtype, shape, *place)
