import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFValueType
from hypothesis import given
from hypothesis import strategies as st

from glmtool.report import (
    DamagedError,
    GlmtoolError,
)
from glmtool.storage.disk.input import LocalFile
from glmtool.storage.gguf.header import TensorInfo, Typed, encode_header, int32s, strings
from glmtool.storage.gguf.reader import NotGgufError, parse_header, read_header
from tests.support import judges

METADATA = {
    "a.flag": True,
    "a.count": 7,
    "a.ratio": 0.5,
    "a.text": "你好\n",
    "a.signed": Typed(GGUFValueType.INT32, -1),
    "a.ids": int32s([1, -2]),
    "a.words": strings(["", "b"]),
}
PLAIN = {key: getattr(value, "value", value) for key, value in METADATA.items()}
MATRIX = np.arange(24, dtype=np.float32).reshape(3, 8)
FILE = encode_header(METADATA, [TensorInfo("t", (3, 8), GGMLQuantizationType.F32, 0)])
FILE += MATRIX.tobytes()


def test_the_gguf_package_reads_what_we_write(tmp_path):
    path = tmp_path / "a.gguf"
    path.write_bytes(FILE)
    assert judges.metadata(path).items() >= PLAIN.items()
    assert np.array_equal(judges.tensors(path)["t"].data, MATRIX)


def test_we_read_what_the_gguf_package_writes(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_uint64("big", 2**40)
    writer.add_array("words", ["a", "你"])
    writer.add_tensor("t", MATRIX)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    header = read_header(tmp_path / "a.gguf")
    assert header.get("big", int) == 2**40
    assert header.get("big", str) is None
    assert header.get_list("words", str) == ["a", "你"]
    assert header.tensors == [TensorInfo("t", (3, 8), GGMLQuantizationType.F32, 0)]
    assert header.data_start == gguf.GGUFReader(tmp_path / "a.gguf").data_offset


def test_a_tensor_type_newer_than_the_gguf_package_is_left_to_llama_cpp(tmp_path):
    (tmp_path / "a.gguf").write_bytes(encode_header({}, [TensorInfo("t", (32,), 200, 0)]) + b"x")
    assert read_header(tmp_path / "a.gguf").tensors[0].type == 200


@pytest.mark.parametrize(
    ("content", "error", "named"),
    [
        (b"", NotGgufError, "empty"),
        (b"PK\x03\x04", NotGgufError, "b'PK"),
        (b"\n<!DOCTYPE html>", NotGgufError, "HTML"),
        (b'{"error":"Entry not found"}', NotGgufError, "JSON"),
        (b'\x10\0\0\0\0\0\0\0{"a":', NotGgufError, "safetensors"),
        (bytes(4096), NotGgufError, "blank"),
        (b"version https://git-lfs.github.com/spec/v1\n", NotGgufError, "LFS"),
        (struct.pack(">4sIQQ", b"GGUF", 3, 0, 0), DamagedError, "big-endian"),
        (struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 9, 1), DamagedError, "'k'"),
        (FILE[:-1], DamagedError, str(len(FILE))),
        (FILE[:60], DamagedError, "header"),
        (struct.pack("<4sIQQ", b"GGUF", 9, 0, 0), DamagedError, "9"),
        (struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**60), DamagedError, "header"),
    ],
)
def test_what_is_no_whole_gguf_is_named(tmp_path, content, error, named):
    (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(error, match=rf"a\.gguf.*{named}"):
        read_header(tmp_path / "a.gguf")


@pytest.mark.parametrize(
    ("start", "named"),
    [
        (struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 2**33), "256.* MB"),
        (struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 0, 2**33), f"{2**33:,}"),
        (struct.pack("<4sIQQ", b"GGUF", 3, 2**28, 0), f"{2**28:,}"),
    ],
)
def test_a_count_that_a_huge_file_could_hold_is_refused_unread(tmp_path, start, named):
    with (tmp_path / "a.gguf").open("wb") as file:
        file.write(start)
        file.truncate(2**36)
    with pytest.raises(DamagedError, match=named):
        read_header(tmp_path / "a.gguf")


def test_long_arrays_of_any_strings_are_read_as_written(tmp_path):
    odd = st.sampled_from([b"", b"\0", b"a\0\0b", b"\xff", b"x" * 256, b"y" * 300_000, b"\xe4\xbd"])
    odd |= st.binary(max_size=12).map(lambda data: b"\x03" + bytes(7) + data)

    @given(st.dictionaries(st.integers(0, 1499), odd, max_size=4))
    def check(changes):
        items = [changes.get(n, b"\xa0token%d" % n) for n in range(1500)]
        start = struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 8, len(items) - 1)
        body = b"".join(struct.pack("<Q", len(item)) + item for item in items)
        (tmp_path / "a.gguf").write_bytes(start + body)
        found = parse_header(LocalFile(tmp_path / "a.gguf")).get("k", list)
        assert [text.encode(errors="surrogateescape") for text in found] == items[:-1]

    check()


def test_any_damage_gives_a_header_within_the_file_or_a_clear_error(tmp_path):
    path = tmp_path / "a.gguf"
    positions = st.integers(0, len(FILE) - 1)

    @given(st.dictionaries(positions, st.integers(0, 255), max_size=4), positions | st.none())
    def check(changes, length):
        path.write_bytes(bytes(changes.get(n, byte) for n, byte in enumerate(FILE))[:length])
        try:
            header = read_header(path)
        except GlmtoolError as error:
            assert str(path) in str(error)
        else:
            assert header.data_start < path.stat().st_size + 32

    check()
