"""Whole files against llama_model_quantize's."""

from itertools import product

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from glmtool.convert import convert, quantize
from glmtool.convert.read.checkpoint.stored import CheckpointTensor
from glmtool.quant import kernels
from glmtool.quant.types import FILE_TYPES
from glmtool.report import (
    InputError,
    LlamaError,
    MismatchError,
    NotFoundError,
    OptionError,
    UnsupportedError,
)
from glmtool.storage.gguf.reader import read_header
from tests.quant.test_kernels import on_x86
from tests.support import importance, judges, reference, synthetic

pytestmark = on_x86

NEED_IMATRIX = [
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_S",
    "IQ2_M",
    "IQ3_XXS",
    "IQ3_XS",
    "Q2_K_S",
]
GLM = ["glm", "glm4", "4.1v", "4.5", "4.5v", "4.7-flash", "5.2", "5.3-flash"]
# llama.cpp has no fallback for Q1_0, and these families' widths need one.
TYPES = [name for name in FILE_TYPES if name != "Q1_0"]
SLOW = [name for name in TYPES if name.startswith(("IQ2", "IQ3"))]
QUICK = [name for name in TYPES if name not in SLOW and not name.startswith("IQ1")]
WIDE = {"hidden_size": 256, "intermediate_size": 96, "head_dim": 64}


def contents(path):
    header, data = read_header(path), path.read_bytes()
    start = header.data_start
    return {t.name: (Type(t.type), data[start + t.offset :][: t.size]) for t in header.tensors}


def assert_same(ours, theirs):
    ours, theirs = contents(ours), contents(theirs)
    assert {name: kind for name, (kind, _) in ours.items()} == {
        n: k for n, (k, _) in theirs.items()
    }
    assert [name for name in ours if ours[name] != theirs[name]] == []


def sums_for(path):
    return importance.random_sums({info.name: info.shape for info in read_header(path).tensors})


def means(sums):
    return {name: values / np.float32(importance.CALLS) for name, values in sums.items()}


@pytest.fixture
def wide(tmp_path):
    """A checkpoint with rows that fit K types and rows that do not, and its F32 file."""
    folder = synthetic.checkpoint(tmp_path / "wide", **WIDE)
    return folder, convert(folder, tmp_path / "wide-F32.gguf").files[0].path


def shares_of_the_product():
    """By default each family gets a share of the types, and each type one family."""
    for (n, family), with_imatrix in product(enumerate(GLM), (False, True)):
        share = QUICK[(n + with_imatrix) % len(GLM) :: len(GLM)]
        name = f"{family}-{with_imatrix}"
        yield pytest.param(family, with_imatrix, share, {}, id=name)
        marks = pytest.mark.exhaustive
        yield pytest.param(family, with_imatrix, TYPES, {}, id=f"{name}-all", marks=marks)
    # ggml's searches for the smallest types are slow, so they get the smallest model.
    yield pytest.param(
        "glm", True, SLOW, {"num_hidden_layers": 1, "intermediate_size": 32}, id="slow types"
    )


@pytest.mark.parametrize(("family", "with_imatrix", "types", "sizes"), [*shares_of_the_product()])
def test_each_type_on_each_family(tmp_path, family, with_imatrix, types, sizes):
    folder = tmp_path / "model"
    heads = {"num_attention_heads": 16} if family in ("glm", "4.1v") else {}
    model = reference.random_model(family, hidden_size=256, **heads, **sizes)
    model.bfloat16().save_pretrained(folder)
    synthetic.tiny_vocab.write(folder)
    whole = convert(folder, tmp_path / "whole.gguf").files[0].path
    sums = sums_for(whole) if with_imatrix else {}
    types = [name for name in types if with_imatrix or name not in NEED_IMATRIX]
    imatrix = importance.write_gguf(tmp_path / "imatrix.gguf", sums) if sums else None
    direct, two_steps = (
        verb(source, f"{verb.__name__}/", outtype=types, imatrix=imatrix, threads=1).files
        for verb, source in ((convert, folder), (quantize, whole))
    )
    for first, second in zip(direct, two_steps, strict=True):
        theirs = judges.llama_quantized(whole, tmp_path / "theirs.gguf", first.type, means(sums))
        assert_same(second.path, theirs)
        assert first.size == first.path.stat().st_size
        if first.type not in ("F32", "F16", "BF16"):  # there `convert` keeps a few more in F32
            assert first.path.read_bytes() == second.path.read_bytes()


@pytest.mark.parametrize("name", ["IQ1_S", "IQ1_M"])
def test_iq1_is_the_same_from_either_verb_and_runs(wide, name):
    """ggml takes ten seconds to build its tables for these, so only --exhaustive asks it."""
    folder, whole = wide
    imatrix = importance.write_gguf(whole.with_name("my.imatrix"), sums_for(whole))
    (first,), (second,) = (
        verb(source, f"{verb.__name__}/", outtype=name, imatrix=imatrix).files
        for verb, source in ((convert, folder), (quantize, whole))
    )
    assert first.path.read_bytes() == second.path.read_bytes()
    ours, exact = (judges.tensors(path)["blk.0.ffn_up.weight"] for path in (first.path, whole))
    assert ours.tensor_type == Type[name]
    assert judges.error(gguf.dequantize(ours.data, ours.tensor_type), exact.data) < 0.6
    assert np.isfinite(judges.logits(first.path, range(8))).all()


def test_q1_0(wide, tmp_path):
    with pytest.raises(LlamaError):
        quantize(wide[1], outtype="q1_0")
    folder = synthetic.checkpoint(tmp_path / "even", **WIDE | {"intermediate_size": 128})
    whole, small = (file.path for file in convert(folder, outtype="f32,q1_0").files)
    assert_same(small, judges.llama_quantized(whole, tmp_path / "t.gguf", "Q1_0"))


def test_the_file_runs_and_says_what_it_is(wide):
    folder, whole = wide
    imatrix = importance.write_gguf(whole.with_name("my.imatrix"), sums_for(whole))
    (file,) = convert(folder, outtype="Q6_K", imatrix=imatrix).files
    metadata = judges.metadata(file.path)
    assert metadata["general.file_type"] == gguf.LlamaFileType.MOSTLY_Q6_K
    assert metadata["quantize.imatrix.file"] == "my.imatrix"
    assert metadata["quantize.imatrix.dataset"] == "calibration.txt"
    assert 0 < judges.error(*(judges.logits(path, range(64)) for path in (file.path, whole))) < 0.2


def test_each_weight_is_read_once_and_each_type_encoded_once(wide, monkeypatch):
    read, encode, rows, encoded = CheckpointTensor.read, kernels.encode, [], []
    monkeypatch.setattr(CheckpointTensor, "read", lambda *a: rows.append(read(*a)) or rows[-1])
    monkeypatch.setattr(kernels, "encode", lambda *a: encoded.append(a[0].size) or encode(*a))
    result = convert(wide[0], "out", outtype="q4_k_m, q5_k_m,q6_k,q8_0,Q4_K")
    assert [file.path.name.rpartition("-")[2] for file in result.files] == [
        *("Q4_K_M.gguf", "Q5_K_M.gguf", "Q6_K.gguf", "Q8_0.gguf")
    ]
    assert sum(part.size for part in rows) == result.parameters
    distinct = {(t.name, t.type): np.prod(t.shape) for f in result.files for t in f.tensors}
    assert sum(encoded) == sum(distinct.values()) < 4 * result.parameters


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"pure": True}, {"pure": True}),
        ({"output_tensor_type": "f32"}, {"output_tensor_type": Type.F32}),
        ({"token_embedding_type": "Q8_0"}, {"token_embedding_type": Type.Q8_0}),
        (
            {"tensor_types": [r"blk\.1\.attn_[qk]=iq4_xs", "attn=q2_k", "ffn_down=q6_k"]},
            {"patterns": [(r"blk\.1\.attn_[qk]", 23), ("attn", 10), ("ffn_down", 14)]},
        ),
    ],
)
def test_options(wide, tmp_path, ours, theirs):
    (file,) = quantize(wide[1], outtype="q4_k_m", **ours).files
    assert file.path.name == "wide-Q4_K_M.gguf"
    assert_same(file.path, judges.llama_quantized(wide[1], tmp_path / "t.gguf", "Q4_K_M", **theirs))


def test_a_recipe(wide, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        """
        version = 1
        [outputs.q8_0]
        [outputs.UD-Q4_K_XL]
        type = "q4_k_m"
        token_embedding_type = "q6_k"
        tensor_types = { 'attn_v' = "q8_0", 'attn' = "q5_k" }
        """
    )
    plain, own = quantize(wide[1], recipe="recipe.toml").files
    assert [file.path.name for file in (plain, own)] == ["wide-q8_0.gguf", "wide-UD-Q4_K_XL.gguf"]
    options = {"patterns": [("attn_v", 8), ("attn", 13)], "token_embedding_type": Type.Q6_K}
    assert_same(own.path, judges.llama_quantized(wide[1], tmp_path / "t.gguf", "Q4_K_M", **options))


def test_a_dry_run_gives_exact_sizes_and_fallbacks(wide, tmp_path):
    planned = convert(wide[0], "out", outtype="q4_k_m,q2_k", dry_run=True)
    assert not (tmp_path / "out").exists()
    assert convert(wide[0], "out", outtype="q4_k_m,q2_k") == planned
    file = planned.files[0]
    stored = sum(len(data) for _, data in contents(file.path).values())
    assert file.bits_per_weight == 8 * stored / planned.parameters
    assert {(t.name, t.fallback_from, t.type) for t in file.tensors if t.fallback_from} == {
        ("blk.0.ffn_down.weight", "Q4_K", "Q5_0"),
        ("blk.1.ffn_down.weight", "Q6_K", "Q8_0"),
    }


def test_a_legacy_imatrix_gives_the_same_tensors(wide, tmp_path):
    paths = [
        quantize(wide[1], f"{n}.gguf", outtype="q4_k_m", imatrix=imatrix).files[0].path
        for n, write in enumerate((importance.write_gguf, importance.write_legacy))
        for imatrix in [write(tmp_path / f"{n}.imatrix", sums_for(wide[1]))]
    ]
    assert_same(*paths)


def test_tensors_that_the_imatrix_does_not_cover_get_a_safer_type(tmp_path, reporter):
    reference.saved(tmp_path / "moe", "4.5", hidden_size=256, num_hidden_layers=2)
    whole = convert(tmp_path / "moe", tmp_path / "whole.gguf").files[0].path
    sums, experts = sums_for(whole), "blk.1.ffn_up_exps.weight"
    del sums["blk.1.attn_q.weight"]
    imatrix = importance.write_gguf(tmp_path / "i.gguf", sums, {experts: [7] * 7 + [0]})
    options = {"outtype": "q2_k_s,q4_k_m", "imatrix": imatrix, "reporter": reporter}
    small, usual = quantize(whole, **options).files
    safer = {t.name for t in small.tensors if (t.fallback_from, t.type) == ("Q2_K", "Q4_K")}
    assert safer == {"blk.1.attn_q.weight", experts}
    assert all(any(why in line for line in reporter.notices) for why in ("no data", "never fired"))
    weights = means(sums)
    weights[experts][-1] = 1
    assert_same(usual.path, judges.llama_quantized(whole, tmp_path / "t.gguf", "Q4_K_M", weights))


def test_requantising_needs_a_flag(wide, tmp_path):
    q8 = quantize(wide[1], outtype="q8_0").files[0].path
    with pytest.raises(OptionError, match="--allow-requantize"):
        quantize(q8, outtype="q4_k_m")
    (file,) = quantize(q8, outtype="q4_k_m", allow_requantize=True).files
    assert_same(
        file.path, judges.llama_quantized(q8, tmp_path / "t.gguf", "Q4_K_M", allow_requantize=True)
    )


def test_a_split_file_from_any_shard(wide, tmp_path):
    reader = gguf.GGUFReader(wide[1])
    writer = gguf.GGUFWriter(tmp_path / "split.gguf", "chatglm", split_max_tensors=9)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    writer.add_key_value("odd.bytes", b"\xff\xfe", gguf.GGUFValueType.STRING)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    _, second, third = sorted(tmp_path.glob("split-*"))
    (file,) = quantize(second, outtype="q4_k_m").files
    assert file.path.name == "split-Q4_K_M.gguf"
    assert_same(file.path, quantize(wide[1], outtype="q4_k_m").files[0].path)
    assert not [key for key in read_header(file.path).metadata if key.startswith("split.")]
    assert b"\xff\xfe" in file.path.read_bytes()[: read_header(file.path).data_start]
    third.unlink()
    with pytest.raises(NotFoundError, match=third.name):
        quantize(second, outtype="q8_0")


A_PART = {"part": "1/2", "split_max_tensors": 4}  # which cannot run the model to make an imatrix


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        *(({"outtype": name, **A_PART}, OptionError, "--imatrix") for name in NEED_IMATRIX),
        (
            {"outtype": "q4_k_m", "tensor_types": ["attn=iq2_xs"], **A_PART},
            OptionError,
            "--imatrix",
        ),
        ({"outtype": "q4_k_m", "tensor_types": ["ffn_dwon=q6_k"]}, OptionError, "'ffn_dwon'"),
        ({"outtype": "q4_k_m", "tensor_types": ["(=q6_k"]}, OptionError, r"'\('"),
        ({"outtype": "q4_k_m", "tensor_types": ["attn"]}, OptionError, "REGEX=TYPE"),
        ({"outtype": "q4_k_m", "tensor_types": ["attn=q4_k_m"]}, OptionError, "'q4_k_m'"),
        ({"outtype": "q4_k_m,q9"}, OptionError, "'q9'"),
        ({"outtype": "bf16", "pure": True}, OptionError, "--pure"),
        ({"outtype": "q8_0,q6_k", "output": "one.gguf"}, OptionError, "one.gguf"),
        ({"outtype": "q8_0", "imatrix": "wide-F32.gguf"}, InputError, "wide-F32.gguf"),
        ({"outtype": "q8_0", "imatrix": "wide/config.json"}, InputError, "config.json"),
        ({}, OptionError, "--recipe"),
    ],
)
def test_refused_up_front(wide, tmp_path, options, error, named):
    with pytest.raises(error, match=named):
        quantize(wide[1], **options)
    assert [path.name for path in tmp_path.glob("*.gguf*")] == ["wide-F32.gguf"]


@pytest.mark.parametrize(
    ("sums", "error", "named"),
    [
        ({"blk.0.attn_q.weight": np.ones((1, 64), "f4")}, MismatchError, r"\b64\b"),
        ({"other.weight": np.ones((1, 64), "f4")}, MismatchError, "sums.gguf"),
        ({"blk.0.attn_q.weight": np.full((1, 256), np.nan, "f4")}, InputError, "attn_q"),
    ],
)
def test_a_wrong_imatrix(wide, tmp_path, sums, error, named):
    imatrix = importance.write_gguf(tmp_path / "sums.gguf", sums)
    with pytest.raises(error, match=named):
        quantize(wide[1], outtype="q4_k_m", imatrix=imatrix)


@pytest.mark.parametrize(
    ("recipe", "error", "named"),
    [
        ("[outputs", InputError, "TOML"),
        ("version = 2", UnsupportedError, "2"),
        ("[output.a]", InputError, "'output'"),
        ("[outputs.mine]", OptionError, r"\[outputs.mine\].*'mine'"),
        ("[outputs.q8_0]\ntypo = 1", InputError, "'typo'"),
        ("[outputs.q8_0]\ntensor_type = {}", InputError, "'tensor_type'.*tensor_types"),
        ("verison = 1\n[outputs.q8_0]", InputError, "'verison'.*version"),
        ("[outputs.q8_0]\npure = 'yes'", InputError, "pure.*'yes'"),
        ("[outputs.'../up']\ntype = 'q8_0'", InputError, r"\.\./up"),
        ("[outputs.f16]\npure = true", InputError, "F16"),
    ],
)
def test_a_bad_recipe(tmp_path, recipe, error, named):
    (tmp_path / "r.toml").write_text(recipe)
    with pytest.raises(error, match=f"r.toml.*{named}"):
        quantize("unread.gguf", recipe="r.toml")


def test_a_failure_leaves_none_of_the_files(tmp_path):
    tensors = synthetic.random_tensors(synthetic.SMALL | WIDE)
    tensors["lm_head.weight"][-1, -1] = 1e6
    folder = synthetic.checkpoint(tmp_path / "model", tensors, **WIDE)
    with pytest.raises(UnsupportedError, match=r"lm_head\.weight.*Q6_K"):
        convert(folder, tmp_path, outtype="bf16,q6_k,q8_0")
    assert list(tmp_path.iterdir()) == [folder]
