"""Our kernels against ggml's, on every path that this processor can run."""

import platform
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from glmtool.convert import convert
from glmtool.convert.optimize.gptq.matrix.formats import FORMATS
from glmtool.native.rows import to_float32
from glmtool.quant import _kernels, kernels, known_answers, zeros
from tests.support import judges
from tests.support.cases import sampled
from tests.support.files import bfloat16

QUANTISED = [
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"),
]
ENCODED = ["F32", "F16", "BF16", *QUANTISED]
NEED_IMPORTANCE = {"IQ1_S", "IQ2_XXS", "IQ2_XS"}
SLOW_IN_GGML = {"IQ1_S", "IQ1_M", "IQ2_S"}
"""It takes seconds to build their tables. By default they are held to its recorded answers."""
STORE = {Type.F32: np.float32, Type.F16: np.float16, Type.BF16: bfloat16}
BLOCKS = {
    "usual": lambda random, x: x * 0.02,
    "all zero": lambda random, x: x * 0,
    "constant": lambda random, x: np.full_like(x, x[0]),
    "nearly constant": lambda random, x: x[0] * (1 + x * 1e-7),
    "positive": lambda random, x: abs(x),
    "negative": lambda random, x: -abs(x) - random.integers(2),
    "tiny": lambda random, x: x * 10.0 ** random.integers(-44, -4),
    "huge": lambda random, x: np.clip(x * 2e4, -65000, 65000),
    "outliers": lambda random, x: np.where(random.random(x.size) < 0.02, x * 1e3, x * 1e-3),
    "sparse": lambda random, x: x * (random.random(x.size) < 0.05),
    "few values": lambda random, x: np.round(x * 3) / 2,
    "whole numbers": lambda random, x: np.round(x * random.integers(1, 20)),  # halfway cases
}
IMPORTANCE = {
    "none": lambda x: None,
    "usual": lambda x: abs(x),
    "skewed": lambda x: np.exp(8 * x),
    "gaps": lambda x: np.maximum(x, 0),
    "zero": lambda x: x * 0,
}

# Elsewhere the compiler fuses ggml's own multiplications and additions.
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="ggml's bytes differ here")


def widened(stored):
    is_bf16 = stored.dtype == np.uint16
    return (stored.astype(np.uint32) << 16).view(np.float32) if is_bf16 else np.float32(stored)


def assert_ggmls_bytes(stored, source, target, importance=None):
    """They differ only where zeros lead ggml astray, which has tests of its own below."""
    seen = None if importance is None else zeros.without_empty_groups(importance)
    expected = judges.ggml_quantized(values := widened(stored), target, seen)
    compared = slice(None)
    if target == Type.IQ3_S:
        compared = values.reshape(-1, 8, 32).any(axis=2).all(axis=1).repeat(110)
    for path in _kernels.paths():
        encoded = kernels.encode(stored, source, target, importance, path)
        assert encoded[compared].tobytes() == expected[compared].tobytes(), path


awkward_rows = given(
    seed=st.integers(0, 2**32),
    kinds=st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3),
    run=st.sampled_from([8, 16, 32, 256]),
    rows=st.sampled_from([1, 7, 19]),
    source=st.sampled_from(list(STORE)),
    importance=st.sampled_from(["none", *IMPORTANCE]),
)


def compare_with_ggml(name, seed, kinds, run, rows, source, importance):
    random = np.random.default_rng(seed)
    runs = random.normal(size=(rows * 512 // run, run))
    chosen = zip(random.choice(kinds, len(runs)), runs, strict=True)
    values = np.array([BLOCKS[kind](random, x) for kind, x in chosen]).reshape(rows, 512)
    weights = IMPORTANCE[importance](random.normal(size=512).astype(np.float32))
    if weights is None and name in NEED_IMPORTANCE:
        weights = np.ones(512, np.float32)
    assert_ggmls_bytes(STORE[source](values), source, Type[name], weights)


@on_x86
@pytest.mark.parametrize(
    ("name", "examples"),
    sampled(product(QUANTISED, [25, 120]), lambda name, n: n == 25 and name not in SLOW_IN_GGML),
)
def test_the_bytes_are_ggmls(name, examples):
    @settings(max_examples=examples)
    @awkward_rows
    def compare(**arguments):
        compare_with_ggml(name, **arguments)

    compare()


@on_x86
@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL"])
@pytest.mark.parametrize("width", [32, 96, 224, 576])
def test_rows_need_only_hold_whole_blocks(name, width):
    values = np.random.default_rng(width).normal(size=(6, width)).astype(np.float32)
    for importance in (None, abs(values[0])):
        assert_ggmls_bytes(values[1:], Type.F32, Type[name], importance)


@pytest.mark.parametrize("target", STORE)
def test_every_16_bit_value_and_every_rounding_is_cast_as_ggml_does(target):
    every = np.arange(1 << 16, dtype=np.uint16)
    ties = np.add.outer(every.astype(np.uint32) << 16, [0xFFF, 0x1000, 0x3000, 0x8000, 0x8001])
    sources = {Type.BF16: every, Type.F16: every.view(np.float16)}
    for source, stored in {**sources, Type.F32: np.uint32(ties).view(np.float32)}.items():
        finite = stored[np.isfinite(widened(stored))][:-1]  # an odd number of them
        assert_ggmls_bytes(finite[None], source, target)


@pytest.mark.parametrize(
    ("width", "target", "size", "importance"),
    [
        *((256, 12, 143, None), (128, 12, 144, None), (0, 12, 144, None), (256, 15, 292, None)),
        *((-256, 12, 144, None), (256, 12, 144, bytes(4))),
    ],
)
def test_sizes_that_do_not_agree_are_refused(width, target, size, importance):
    with pytest.raises(ValueError):
        _kernels.encode(
            _kernels.paths()[0], bytes(1024), 0, bytearray(size), target, width, importance
        )


def test_a_kernel_refuses_to_run_without_its_own_lattice_and_importance():
    own, other = (kernels._lattice(kind) for kind in (Type.IQ2_XXS, Type.IQ3_S))
    rest = (_kernels.paths()[0], bytes(1024), Type.F32, bytearray(66), Type.IQ2_XXS, 256)
    _kernels.encode(*rest, bytes(1024), *own)
    for wrong in [(None, *own), (bytes(1024),), (bytes(1024), *other), (bytes(1024), "a lattice")]:
        with pytest.raises(ValueError):
            _kernels.encode(*rest, *wrong)


@pytest.mark.parametrize(
    ("target", "levels"),
    [(Type.Q4_K, b""), (Type.IQ2_XXS, bytes(2047)), (Type.IQ2_XXS, b"\3" * 2048)],
    ids=["no grid", "too short", "no such level"],
)
def test_a_wrong_grid_is_refused(target, levels):
    with pytest.raises(ValueError):
        _kernels.lattice(target, levels)


@on_x86
def test_without_the_extension_ggml_writes_the_same_file(checkpoint, monkeypatch):
    (fast,) = convert(checkpoint, "fast.gguf", outtype="q5_0").files
    monkeypatch.setattr(kernels, "_kernels", None)
    (slow,) = convert(checkpoint, "slow.gguf", outtype="q5_0").files
    assert fast.path.read_bytes() == slow.path.read_bytes()
    assert [file.tensors[0].encoder for file in (fast, slow)] == [_kernels.paths()[0], "ggml"]


def error_of(rows, kind, importance, path):
    encoded = kernels.encode(rows, Type.F32, kind, importance, path).reshape(len(rows), -1)
    return np.linalg.norm(to_float32(encoded, kind) - rows) / np.linalg.norm(rows)


def paths_of(name):
    """ggml takes seconds to build the tables of IQ1 and IQ2."""
    return [*_kernels.paths(), *([] if name.startswith(("IQ1", "IQ2")) else [kernels.GGML])]


@pytest.mark.parametrize("name", QUANTISED)
def test_a_group_of_zeros_leaves_the_rest_of_its_block_right(name):
    rows = np.random.default_rng(0).normal(size=(8, 512)).astype(np.float32)
    holed, ones = rows.copy(), np.ones(512, np.float32)
    for row, start in enumerate(range(0, 256, 32)):
        holed[row, start : start + 32] = holed[row, 256 + start : 320] = 0
    for path in paths_of(name):
        for importance in [ones] if name in NEED_IMPORTANCE else [ones, None]:
            usual = error_of(rows, Type[name], importance, path)
            assert error_of(holed, Type[name], importance, path) < 1.15 * usual, path


@pytest.mark.parametrize("name", QUANTISED)
@pytest.mark.parametrize("unseen", [slice(32, 96), slice(None)], ids=["some", "all"])
def test_weights_are_kept_where_the_calibration_gave_no_input(name, unseen):
    rows = np.random.default_rng(0).normal(size=(8, 512)).astype(np.float32)
    ones, importance = np.ones((2, 512), np.float32)
    importance[unseen] = 0
    for path in paths_of(name):
        usual = error_of(rows, Type[name], ones, path)
        assert error_of(rows, Type[name], importance, path) < 1.05 * usual, path


@on_x86
@pytest.mark.parametrize("importance", [None, np.linspace(1, 9, 512, dtype=np.float32)])
def test_iq3_s_with_groups_of_zeros_is_the_same_without_the_extension(importance):
    random = np.random.default_rng(0)
    groups = random.normal(size=(64 * 16, 32)) * (random.random((64 * 16, 1)) < 0.4)
    rows = np.float32(groups).reshape(64, 512)
    paths = paths_of("IQ3_S")
    assert (
        len({kernels.encode(rows, Type.F32, Type.IQ3_S, importance, p).data.hex() for p in paths})
        == 1
    )


@on_x86
@pytest.mark.parametrize("name", sampled(ENCODED, lambda name: name not in SLOW_IN_GGML))
def test_the_recorded_answers_are_ggmls(name):
    def by_ggml(rows, source, importance):
        return judges.ggml_quantized(widened(rows), Type[name], importance)

    assert known_answers.GGML_CHECKSUMS[name] == known_answers.checksum(by_ggml, Type[name])


@on_x86
@pytest.mark.parametrize("name", ENCODED)
def test_every_path_gives_the_recorded_answers(name):
    assert all(kernels._encodes_as_ggml(path, Type[name]) for path in _kernels.paths())


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_every_path_rounds_alike(kind):
    codebook, paths = FORMATS[kind].codebook.for_kernel, _kernels.paths()
    assert all(kernels._rounds_alike(path, paths[-1], codebook) for path in paths)


@pytest.fixture
def with_a_faulty_path(monkeypatch):
    """Offers a first path that gets its last lane wrong, before the paths that are given."""
    real = _kernels.paths()[0]

    def encode(path, rows, source, encoded, *rest):
        _kernels.encode(real if path == "faulty" else path, rows, source, encoded, *rest)
        if path == "faulty":
            encoded.reshape(len(rows), -1)[15::16, -1] ^= 1

    def round_group(path, *arguments):
        _kernels.round_group(real if path == "faulty" else path, *arguments)
        if path == "faulty":
            arguments[-2][:, 15::16] = 0

    def offer(*others):
        changed = {"encode": encode, "round_group": round_group}
        faulty = SimpleNamespace(
            **vars(_kernels) | changed | {"paths": lambda: ("faulty", *others)}
        )
        monkeypatch.setattr(kernels, "_kernels", faulty)

    return offer


@on_x86
@pytest.mark.parametrize("name", ["F16", "Q4_K", "IQ3_S"])
@pytest.mark.parametrize("others", [_kernels.paths(), ()], ids=["next path", "ggml"])
def test_a_path_that_differs_from_ggml_is_passed_over(with_a_faulty_path, name, others):
    rows, kind = np.random.default_rng(0).normal(size=(16, 256)).astype(np.float32), Type[name]
    with_a_faulty_path(*others)
    encoded = kernels.encode(rows, Type.F32, kind)
    assert encoded.tobytes() == judges.ggml_quantized(rows, kind).tobytes()
    assert kernels.path_for(Type.F32, kind) == (*others, kernels.GGML)[0]


@pytest.mark.parametrize("name", ["Q4_K", "IQ4_XS", "IQ3_S", "IQ2_XS"])
def test_a_path_that_rounds_differently_is_passed_over(with_a_faulty_path, name):
    targets = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32) * 9
    ones = np.ones((32, 32), np.float32)
    scales = ones[0, :16][None]
    arguments = (
        FORMATS[Type[name]].codebook.for_kernel,
        targets,
        0 * ones,
        ones[0],
        scales,
        0 * scales,
    )
    expected = kernels.round_group(*arguments)[0]
    with_a_faulty_path(*_kernels.paths())
    assert (kernels.round_group(*arguments)[0] == expected).all()
