"""Write and edit a checkpoint's files, without torch."""

import json
import math
import os
import struct

import numpy as np

from glmtool.library.config.reading import config_path

_DTYPES = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int8": "I8"}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def edit_json(path, *remove, **changes):
    value = json.loads(path.read_text()) if path.exists() else {}
    write_json(path, {key: item for key, item in (value | changes).items() if key not in remove})


def bfloat16(values):
    """The bits, cut short."""
    return (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def safetensors_header(entries):
    """For name → (dtype, shape): the header's bytes, and the size of the data after it."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in entries.items():
        size = math.prod(shape) * {"F32": 4, "F16": 2, "BF16": 2}.get(dtype, 1)
        span = [offset, offset := offset + size]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, offset


def write_safetensors(path, tensors):
    entries = {name: (_DTYPES[array.dtype.name], array.shape) for name, array in tensors.items()}
    with path.open("wb") as file:
        file.write(safetensors_header(entries)[0])
        for array in tensors.values():
            file.write(np.ascontiguousarray(array).data)


def write_shards(folder, weight_map, make_tensor):
    """One shard is in memory at a time."""
    for file in sorted(set(weight_map.values())):
        names = [name for name, home in weight_map.items() if home == file]
        write_safetensors(folder / file, {name: make_tensor(name) for name in names})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})


def abandoned_name(name):
    """The name of the partial file that a killed writer of `name` leaves."""
    return f"{name}.0123abcd-1.partial"


def with_other_weights(path):
    """Negate the weights in the last half of a file, and keep its size and its time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    start = len(data) - len(data) // 8 * 4
    data[start + 3 :: 4] = bytes(byte ^ 0x80 for byte in data[start + 3 :: 4])
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_config(text):
    """Write the config file that every verb reads by default."""
    (path := config_path()).parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(text)
    return path.with_suffix(".new").replace(path)
