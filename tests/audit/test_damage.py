"""Files whose bytes were damaged: in their layout, and in each field of their header."""

import random
from contextlib import suppress
from itertools import product

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmtool.chat import Chat
from glmtool.convert import merge, quantize, split
from glmtool.release import check, diff, edit, inspect, repair
from glmtool.report import (
    DamagedError,
    GlmtoolError,
    LlamaError,
)
from glmtool.storage.gguf.reader import read_header
from tests.support import damage, published
from tests.support.cases import sampled


def found(path):
    return [(finding.id, finding.severity) for finding in check(path).findings]


def one_token(path):
    with Chat(path, threads=1) as chat:
        return chat.reply([{"role": "user", "content": "Hello 你"}], max_tokens=1)


def repeated(data, size):
    middle = len(data) // 2
    return data[: middle + size] + data[middle:]


def with_gap(path, filler):
    """The last tensor is moved on by `filler`, and its offset says so."""
    reader, data = gguf.GGUFReader(path), bytearray(path.read_bytes())
    last = reader.tensors[-1]
    end = last.field.offset + sum(part.nbytes for part in last.field.parts)
    data[end - 8 : end] = (last.data_offset - reader.data_offset + len(filler)).to_bytes(
        8, "little"
    )
    return data[: last.data_offset] + filler + data[last.data_offset :]


@pytest.mark.parametrize(
    ("change", "id"),
    [
        (lambda path: repeated(path.read_bytes(), 8192), "bytes-unclaimed"),
        (lambda path: repeated(path.read_bytes(), 4), "bytes-unclaimed"),
        (lambda path: path.read_bytes() + b"<html>502</html>", "bytes-unclaimed"),
        (lambda path: 2 * path.read_bytes(), "bytes-unclaimed"),
        (lambda path: with_gap(path, b"weights?" * 8), "tensor-layout"),
    ],
)
def test_displaced_tensors_are_a_finding_and_no_verb_uses_them(tiny, tmp_path, change, id):
    path = published.copy(tiny.path, tmp_path / "a.gguf", published.NO_STOPS_BUT_EOS)
    path.write_bytes(change(path))
    assert found(path) == [(id, "error"), ("stop-missing", "error")]
    result = repair(path, "b.gguf")
    assert (result.repaired, result.written, len(result.remaining)) == ((), (), 2)
    for verb in (
        lambda: edit(path, "b.gguf", values={"general.name": "b"}),
        lambda: quantize(path, "b.gguf", outtype="q8_0"),
        lambda: split(path, "b.gguf", split_max_tensors=9),
        lambda: one_token(path),
    ):
        with pytest.raises(DamagedError, match=r"a\.gguf"):
            verb()
    assert not list(tmp_path.glob("b*"))


def test_a_later_shard_with_a_repeated_block(tiny, tmp_path):
    first, second, _ = published.copy(tiny.path, tmp_path / "a.gguf", split_max_tensors=10)
    second.write_bytes(repeated(second.read_bytes(), 8192))
    assert second.name in check(first).findings[0].evidence
    assert repair(first, "b.gguf").written == ()
    with pytest.raises(DamagedError, match=second.name):
        merge(first, "b.gguf")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda path: path.read_bytes() + bytes(4096), ("bytes-unclaimed", "warning")),
        (lambda path: with_gap(path, bytes(64)), ("tensor-layout", "error")),
    ],
)
def test_extra_zeros_are_a_finding_but_the_tensors_can_be_used(tiny, tmp_path, change, finding):
    (path := tmp_path / "a.gguf").write_bytes(change(tiny.path))
    assert found(path) == [finding]
    shards = split(path, "b.gguf", split_max_tensors=9)
    assert published.tensor_bytes(*shards) == published.tensor_bytes(tiny.path)


@pytest.mark.parametrize("tensor", [None, np.ones(3, np.float32)])
def test_the_last_padding_may_be_left_out(tmp_path, tensor):
    writer = gguf.GGUFWriter(path := tmp_path / "a.gguf", "controlvector")
    if tensor is not None:
        writer.add_tensor("odd", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    padded = path.read_bytes()
    bare = padded.rstrip(b"\0")
    assert len(bare) < len(padded)
    for data, expected in [(padded, []), (bare, []), (bare + b"x", [("bytes-unclaimed", "error")])]:
        path.write_bytes(data)
        assert found(path) == expected


def require_result_or_clear_error(path, right, source=None):
    """An abort ends the test run, and any error but ours fails the test."""
    report = check(path, source=source)
    assert all(finding.evidence for finding in report.findings)
    for verb in (inspect, lambda f: diff(f, right), lambda f: repair(f, "b", force=True)):
        try:
            verb(path)
        except GlmtoolError as error:
            assert path.name in str(error)
    with suppress(GlmtoolError):
        quantize(path, "q.gguf", outtype="q4_k_m", force=True, threads=1)
    with suppress(GlmtoolError):
        one_token(path)


@pytest.mark.parametrize("examples", sampled([5, 25], lambda examples: examples == 5))
def test_any_damage_to_a_header_gives_a_result_or_a_clear_error(tiny, tmp_path, examples):
    data, path = tiny.path.read_bytes(), tmp_path / "a.gguf"
    positions = st.integers(0, read_header(tiny.path).data_start)

    @settings(max_examples=examples)
    @given(st.dictionaries(positions, st.integers(0, 255), min_size=1, max_size=2), positions)
    def attempt(changes, length):
        damaged = bytearray(data)
        for position, value in changes.items():
            damaged[position] = value
        path.write_bytes(damaged[:length] if length % 8 == 1 else damaged)
        require_result_or_clear_error(path, tiny.path, tiny.source)

    attempt()


@pytest.mark.parametrize(
    ("case", "count"),
    sampled([("4.5", 1), *product(["glm", "4.5", "5.2", "5.3-flash"], [3])], lambda _, n: n == 1),
)
def test_so_does_damage_to_any_one_field(family, tmp_path, case, count):
    made, path, chance = family(case), tmp_path / "a.gguf", random.Random(case)
    for kind, damages in damage.by_kind(made.path).items():
        for name in chance.sample(sorted(damages), 3 * count if kind == "setting" else count):
            print(name)
            damages[name](made.path, path)
            require_result_or_clear_error(path, made.path, made.source)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"{arch}.block_count": 0}, marks=pytest.mark.exhaustive),
        {"{arch}.expert_used_count": 9},
    ],
)
def test_keys_that_abort_llama_cpp_are_refused(family, tmp_path, changes):
    path = published.copy(family("4.5").path, tmp_path / "a.gguf", changes)
    assert "load-refused" in dict(found(path))
    for verb in (one_token, lambda file: quantize(file, outtype="q4_0")):
        with pytest.raises(LlamaError, match="GGML_ASSERT"):
            verb(path)


@pytest.mark.parametrize("kind", sampled(["llama", "rwkv"], lambda kind: kind == "llama"))
def test_a_tokenizer_that_aborts_llama_cpp_is_refused(tiny, tmp_path, kind):
    path = published.copy(tiny.path, tmp_path / "a.gguf", {"tokenizer.ggml.model": kind})
    assert ("load-refused", "error") in found(path)
    with pytest.raises(LlamaError):
        one_token(path)


def test_a_window_too_large_to_allocate_is_refused(family, tmp_path):
    changes = {"{arch}.attention.sliding_window": 2**31 - 1}
    path = published.copy(family("olmo3").path, tmp_path / "a.gguf", changes)
    assert found(path) == [("load-refused", "error")]
    with pytest.raises(LlamaError, match=r"sliding_window.*2147483647"):
        one_token(path)


def test_chat_exits_2_on_more_rope_dimensions_than_a_head_has(tiny, tmp_path, glmtool):
    path = published.copy(tiny.path, tmp_path / "a.gguf", {"{arch}.rope.dimension_count": 18})
    result = glmtool("chat", path, "-p", "Hello")
    assert (result.returncode, "rope.dimension_count" in result.stderr) == (2, True)
