import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from glmtool.convert import convert
from glmtool.convert.write import stream
from glmtool.report import DamagedError, UnsupportedError
from tests.support import judges, synthetic
from tests.support.files import bfloat16

STORE = {"f32": np.float32, "f16": np.float16, "bf16": bfloat16}
MATRIX = "model.layers.1.mlp.down_proj.weight"


def stored_as(precision, tensors):
    return {name: STORE[precision](tensor) for name, tensor in tensors.items()}


def widened(array):
    is_bf16 = array.dtype == np.uint16
    return (array.astype(np.uint32) << 16).view(np.float32) if is_bf16 else np.float32(array)


@pytest.mark.parametrize("outtype", [None, "f32", "F16", "bf16", "Q8_0"])
@pytest.mark.parametrize("precision", STORE)
def test_the_bytes_are_those_of_the_gguf_package(tmp_path, precision, outtype):
    tensors = stored_as(precision, synthetic.random_tensors())
    tensors[MATRIX][0, :3] = STORE[precision]([0, 1e-7, -6e4])
    path = convert(synthetic.checkpoint(tmp_path, tensors), outtype=outtype).files[0].path
    expected = Type[(outtype or precision).upper()]
    written = judges.tensors(path)
    matrix, norm = written["blk.1.ffn_down.weight"], written["output_norm.weight"]
    assert (matrix.tensor_type, norm.tensor_type) == (expected, Type.F32)
    assert matrix.data.tobytes() == gguf.quantize(widened(tensors[MATRIX]), expected).tobytes()
    assert np.array_equal(norm.data, widened(tensors["model.norm.weight"]))
    assert path.name.endswith(f"-{expected.name}.gguf")
    file_type = gguf.LlamaFileType(judges.metadata(path)["general.file_type"])
    assert file_type.name.endswith(f"_{expected.name}")


def test_rows_that_do_not_fit_q8_0_fall_back_and_still_run(tmp_path, reporter):
    folder = synthetic.checkpoint(tmp_path, intermediate_size=72)
    path = convert(folder, outtype="q8_0", reporter=reporter).files[0].path
    assert judges.tensors(path)["blk.0.ffn_down.weight"].tensor_type == Type.F16
    assert "blk.0.ffn_down.weight" in reporter.notices[0]
    exact = judges.logits(convert(folder).files[0].path, range(64))
    assert 0 < judges.error(judges.logits(path, range(64)), exact) < 0.05


@pytest.mark.parametrize(
    ("precision", "value", "outtype", "named"),
    [
        *((precision, np.nan, None, "NaN") for precision in STORE),
        *((precision, -np.inf, "q8_0", "infinity") for precision in STORE),
        ("bf16", -1e5, "f16", "F16.*--outtype bf16"),
        ("f32", 65520, "f16", "F16.*--outtype bf16"),
        ("bf16", 1e7, "q8_0", "Q8_0"),
        ("f32", 3.4e38, "bf16", "BF16.*--outtype f32"),
    ],
)
def test_a_value_that_cannot_be_written_is_refused(tmp_path, precision, value, outtype, named):
    tensors = synthetic.random_tensors()
    tensors[MATRIX][-1, -1] = value
    folder = synthetic.checkpoint(tmp_path / "model", stored_as(precision, tensors))
    error = UnsupportedError if np.isfinite(value) else DamagedError
    with pytest.raises(error, match=f"{MATRIX}.*{named}"):
        convert(folder, outtype=outtype)
    assert list(tmp_path.iterdir()) == [folder]


def test_the_bytes_do_not_depend_on_threads_or_chunks(checkpoint, monkeypatch):
    first = convert(checkpoint, "a.gguf", outtype="q8_0", threads=1).files[0].path
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 100)
    second = convert(checkpoint, "b.gguf", outtype="q8_0", threads=7).files[0].path
    assert first.read_bytes() == second.read_bytes()
