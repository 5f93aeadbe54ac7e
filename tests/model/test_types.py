"""Every tensor type that llama.cpp loads is read, and any other is refused by its owner's name."""

import numpy as np
import pytest

from glmtool.chat import Chat
from glmtool.convert import merge, quantize, split
from glmtool.model.model_file import open_whole_model
from glmtool.native.tensor_types import ggml_types
from glmtool.release import check, inspect, repair
from glmtool.report import UnsupportedError
from glmtool.storage.gguf.types import block_of, is_known, tensor_type, type_name
from tests.support import judges, others, reference
from tests.support.cases import only_first

TOKENS = reference.tokens()


def test_the_types_are_ggmls():
    known = {n: (type_name(n), *block_of(n)) for n in range(500) if is_known(n)}
    assert known == ggml_types()
    assert [tensor_type(number).name for number in (8, 42, 43)] == ["Q8_0", "Q2_0", "F8_E4M3"]


@pytest.fixture(scope="module")
def fp8(family, tmp_path_factory):
    return others.in_fp8(family("4.5").path, tmp_path_factory.mktemp("fp8") / "fp8.gguf")


def test_fp8_is_checked_and_verified_with_its_scales(family, fp8, tmp_path):
    (path, _), source = fp8, family("4.5").source
    assert inspect(path).file_type == "F8_E4M3" and "F8_E4M3" in inspect(path).tensor_types
    assert check(path, deep=True).findings == ()
    assert others.weights_step(path, source) == "passed"
    scales = open_whole_model(path).tensors["blk.1.ffn_up_exps.scale"]
    data = bytearray(path.read_bytes())
    data[scales.start : scales.start + 4] = np.float32(1).tobytes()
    (tmp_path / "wrong.gguf").write_bytes(data)
    assert others.weights_step(tmp_path / "wrong.gguf", source) == "failed"


@pytest.mark.parametrize("outtype", only_first(1, ["q8_0", "f32"]))
def test_fp8_is_quantised_as_its_decoded_weights_are(fp8, outtype):
    ours, theirs = (
        quantize(each, f"{each.stem}.gguf", outtype=outtype).files[0].path for each in fp8
    )
    assert np.array_equal(judges.logits(ours, TOKENS), judges.logits(theirs, TOKENS))


def test_fp8_is_kept_while_other_tensors_change(fp8):
    options = {"outtype": "f8_e4m3,q8_0", "token_embedding_type": "f16"}
    kept = quantize(fp8[0], "kept/", **options).files[0]
    types = {tensor.name: tensor.type for tensor in kept.tensors}
    assert (types["blk.1.ffn_up_exps.weight"], types["token_embd.weight"]) == ("F8_E4M3", "F16")
    errors = map(judges.error, *(judges.logits(each, TOKENS) for each in (kept.path, fp8[1])))
    assert np.median([*errors]) < 0.01


def test_a_copy_keeps_fp8_and_its_scales(fp8):
    path, twin = fp8
    copy = quantize(path, "copy.gguf", outtype="copy").files[0].path
    assert np.array_equal(logits := judges.logits(copy, TOKENS), judges.logits(path, TOKENS))
    assert judges.error(logits, judges.logits(twin, TOKENS)) < 1e-4


@pytest.mark.parametrize(
    ("number", "owner"),
    only_first(
        1, [(146, "IQ4_KSS.*ik_llama.cpp"), (340, "ik_llama.cpp"), (31, "dropped"), (77, "77")]
    ),
)
def test_another_programs_type_is_refused_and_can_still_be_split(family, tmp_path, number, owner):
    def retyped(found):
        return found | {"output.weight": (found["output.weight"], number)}

    keys = others.as_architecture("glm5next")
    path = others.rebuilt(family("5.3-flash").path, tmp_path / "a.gguf", keys, retyped)
    for verb in (Chat, lambda path: quantize(path, outtype="q8_0")):
        with pytest.raises(UnsupportedError, match=owner):
            verb(path)
    result = repair(path, in_place=True)  # that program must still find its keys
    assert not result.written and [each.id for each in result.remaining] == ["tensor-type-unknown"]
    joined = merge(split(path, "parts/", split_max_tensors=50)[0], "joined.gguf")
    assert joined.read_bytes() == path.read_bytes()
