"""A safetensors file must be accounted for to the last byte. Its own library is the judge."""

import json
import random
import struct
from itertools import islice

import pytest
import safetensors

from glmtool.convert import convert
from glmtool.convert.read.checkpoint.safetensors import read_safetensors
from glmtool.report import (
    DamagedError,
    GlmtoolError,
)
from glmtool.storage.source import Folder
from tests.support.cases import sampled

FILE = "model.safetensors"
ODD_VALUES = (None, True, -1, 0, 1, 1.0, 2**32, 2**63, 2**64, "", "8", [], [0], [[1]], {})
DTYPES = (
    *("BOOL", "F4", "F6_E2M3", "F6_E3M2", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0"),
    *("F8_E4M3FNUZ", "F8_E5M2FNUZ", "I16", "U16", "F16", "BF16", "I32", "U32", "F32", "C64"),
    *("F64", "I64", "U64", "f32", "Q4"),
)


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def joined(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def parts(content):
    start = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:start]), content[start:]


def theirs(content):
    """Each tensor's type, shape and bytes, or None if the library refuses the file."""
    try:
        tensors = safetensors.deserialize(content)
    except safetensors.SafetensorError:
        return None
    return {name: (t["dtype"], tuple(t["shape"]), bytes(t["data"])) for name, t in tensors}


def agrees_with_the_library(folder, content):
    (folder / FILE).write_bytes(content)
    expected = theirs(content)
    try:
        ours = read_safetensors(Folder(folder), FILE)
    except GlmtoolError:
        return expected is None
    return expected is not None and expected == {
        name: (t.dtype, t.shape, content[t.offset : t.offset + len(expected[name][2])])
        for name, t in ours.items()
    }


@pytest.mark.parametrize(
    ("header", "size", "named"),
    [
        ({"a": entry(0, 8), "b": entry(4, 12)}, 12, "'b'"),
        ({"a": entry(0, 8), "b": entry(0, 8)}, 8, "'b'"),
        ({"a": entry(0, 8), "b": entry(4, 4)}, 8, "'b'"),
        ({"a": entry(0, 8), "b": entry(12, 20)}, 20, "4 .*'b'"),
        ({"a": entry(4, 8)}, 8, "4 .*'a'"),
        ({"a": entry(0, 8)}, 9, " 1 "),
        ({"a": entry(0, 8, "I64", [2])}, 8, "'a'"),
        ({"a": entry(False, 8)}, 8, "'a'"),
        ({"__metadata__": {"step": 1}, "a": entry(0, 8)}, 8, "__metadata__"),
        (json.dumps({"a": entry(0, 8)}).encode().replace(b'"a"', b'"\xff"'), 8, "UTF-8"),
        (json.dumps({"a": entry(0, 8)}).encode("utf-16"), 8, "UTF-8"),
        (b"[" * 100_000, 0, "JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_layout_that_the_library_refuses(tmp_path, header, size, named):
    (tmp_path / FILE).write_bytes(content := joined(header, bytes(size)))
    assert theirs(content) is None
    with pytest.raises(DamagedError, match=f"{FILE}.*{named}"):
        read_safetensors(Folder(tmp_path), FILE)


def test_a_repeated_name(tmp_path):
    """The format forbids it. The library would keep the last, and read other numbers."""
    header = json.dumps({"a": entry(0, 4, "F16", [2]), "b": entry(0, 4, "BF16", [2])})
    (tmp_path / FILE).write_bytes(joined(header.replace('"b"', '"a"').encode(), bytes(4)))
    with pytest.raises(DamagedError, match="'a'"):
        read_safetensors(Folder(tmp_path), FILE)


@pytest.mark.parametrize(
    "header",
    [
        {"b": entry(4, 8), "a": entry(0, 4)},
        {"a": entry(0, 8), "first": entry(0, 0), "last": entry(8, 8)},
        {"__metadata__": None, "a": entry(0, 8) | {"note": "unknown"}},
        b" %s \n" % json.dumps({"a": entry(0, 8)}).encode(),
    ],
    ids=["out of order", "empty tensors", "extra fields", "padded"],
)
def test_an_unusual_layout_that_the_library_reads(tmp_path, header):
    assert theirs(content := joined(header, bytes(range(8))))
    assert agrees_with_the_library(tmp_path, content)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_has_the_librarys_size(tmp_path, dtype):
    for size in (2, 3, 4, 8, 16, 32):
        content = joined({"a": entry(0, size, dtype, [4])}, bytes(range(size)))
        assert agrees_with_the_library(tmp_path, content), size


def test_8_kb_repeated_in_the_middle(checkpoint, tmp_path):
    content = (checkpoint / FILE).read_bytes()
    middle = len(content) // 2
    (checkpoint / FILE).write_bytes(content[:middle] + content[middle - 8192 :])
    with pytest.raises(DamagedError, match="8,192"):
        convert(checkpoint, "a.gguf")
    assert not list(tmp_path.glob("a.gguf*"))


def damaged_copies(content, chance):
    """The file with one field of its header changed, for each kind of field and odd value."""
    header, data = parts(content)
    size = len(content) - len(data) - 8
    for length in (0, 1, size - 9, size + 1, size + 8, len(content), 10**8 + 1, 2**64 - 1):
        yield struct.pack("<Q", length) + content[8:]
    for value in ODD_VALUES:
        yield joined(value, data)
        yield joined(header | {"__metadata__": value}, data)
        yield joined(header | {"__metadata__": {"format": value}}, data)
    names = [name for name in header if name != "__metadata__"]
    for name in chance.sample(names, 2):
        old = header[name]
        yield joined({key: value for key, value in header.items() if key != name}, data)
        yield joined({key.replace(name, "\ud800"): value for key, value in header.items()}, data)
        entries = [*ODD_VALUES, *(old | {"dtype": dtype} for dtype in DTYPES)]
        for field in old:
            entries += [{key: value for key, value in old.items() if key != field}]
            entries += [old | {field: value} for value in ODD_VALUES]
        for field in ("shape", "data_offsets"):
            for at, number in enumerate(old[field]):
                for value in (*ODD_VALUES, number - 1, number + 4, number * 2):
                    entries += [old | {field: [*old[field][:at], value, *old[field][at + 1 :]]}]
        entries += [old | {"data_offsets": header[chance.choice(names)]["data_offsets"]}]
        entries += [old | {"shape": [1, *old["shape"]]}]
        yield from (joined(header | {name: changed}, data) for changed in entries)


@pytest.mark.parametrize("stride", sampled([5, 1], lambda stride: stride > 1))
def test_damage_to_each_field_gives_an_error_or_the_right_file(checkpoint, stride):
    original = (checkpoint / FILE).read_bytes()
    right = convert(checkpoint, "right.gguf").files[0].path.read_bytes()
    outcomes = set()
    for content in islice(damaged_copies(original, random.Random(0)), 0, None, stride):
        assert agrees_with_the_library(checkpoint, content), content[:2000]
        try:
            (file,) = convert(checkpoint, "found.gguf", force=True).files
        except GlmtoolError as error:
            outcomes.add(error.code)
        else:
            assert file.path.read_bytes() == right
            outcomes.add("right")
    assert outcomes >= {"right", "damaged", "unsupported", "mismatch"}
