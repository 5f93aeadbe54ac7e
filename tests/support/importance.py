"""Random importance matrices, written by the gguf package and as llama-imatrix once wrote them."""

import struct

import gguf
import numpy as np

CALLS = 7


def random_sums(shapes):
    """`shapes` has a GGUF's tensors. Like llama-imatrix, this leaves out the embeddings."""
    random = np.random.default_rng(0)
    return {
        name: random.exponential(CALLS, (int(np.prod(shape[:-2])), shape[-1])).astype(np.float32)
        for name, shape in shapes.items()
        if name.startswith("blk.") and len(shape) > 1
    }


def write_gguf(path, sums, counts=None):
    writer = gguf.GGUFWriter(path, "")
    writer.add_array("imatrix.datasets", ["/somewhere/calibration.txt"])
    writer.add_uint32("imatrix.chunk_count", CALLS)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, values in sums.items():
        counted = (counts or {}).get(name, [CALLS] * len(values))
        writer.add_tensor(f"{name}.in_sum2", values)
        writer.add_tensor(f"{name}.counts", np.array(counted, np.float32)[:, None])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_legacy(path, sums):
    data = struct.pack("<i", len(sums))
    for name, values in sums.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), CALLS, values.size)
        data += values.tobytes()
    path.write_bytes(data + struct.pack("<ii5s", CALLS, 5, b"a.txt"))
    return path
