"""Which of an imatrix's entries serve which of a model's tensors."""

import shutil

import pytest

from glmtool.convert import quantize
from glmtool.measure.sample_text import TEXT
from glmtool.release import imatrix
from tests.support import importance, judges, others, published


@pytest.fixture(scope="module")
def pair(family, tmp_path_factory):
    """A model with its experts' gates apart and one with them fused, each with its own imatrix."""
    folder, apart = tmp_path_factory.mktemp("fused"), family("4.7-flash").path
    (text := folder / "text.txt").write_text(TEXT)
    models = [apart, others.rebuilt(apart, folder / "fused.gguf", tensors=others.fused)]
    sums = [folder / f"imatrix-{number}.gguf" for number in range(2)]
    for model, path in zip(models, sums, strict=True):
        imatrix(model, path, text=text, context=64, chunks=2)
    return models, sums


def quantised(model, **options):
    return published.tensor_bytes(
        quantize(model, "a.gguf", outtype="q4_0", force=True, **options).files[0].path
    )


@pytest.mark.parametrize("own", [0, 1], ids=["apart", "fused"])
def test_an_imatrix_serves_fused_and_unfused_experts_alike(pair, reporter, own):
    models, sums = pair
    assert any("gate_up" in name for name in judges.tensors(sums[1]))
    right, plain = quantised(models[own], imatrix=sums[own]), quantised(models[own])
    assert quantised(models[own], imatrix=sums[1 - own], reporter=reporter) == right
    assert all(right[name] != plain[name] for name in right if "up_exps" in name)
    assert not reporter.warnings


def test_a_part_of_a_fused_entry_can_be_excluded(pair):
    models, sums = pair
    ours, right = (
        quantised(models[0], imatrix=each, exclude_weights=["ffn_up_exps"]) for each in sums
    )
    assert ours == right


def test_imatrices_of_both_layouts_add_up(pair, tmp_path):
    _, sums = pair
    imatrix(None, both := tmp_path / "both.gguf", merge=sums)
    imatrix(
        None,
        twice := tmp_path / "twice.gguf",
        merge=[sums[0], shutil.copy(sums[0], tmp_path / "b.gguf")],
    )
    assert published.tensor_bytes(both) == published.tensor_bytes(twice)


def test_a_tensor_that_goes_without_its_data_is_named(pair, tmp_path, reporter):
    model = pair[0][0]
    sums = importance.random_sums({n: t.data.shape for n, t in judges.tensors(model).items()})
    del sums["blk.1.ffn_down_exps.weight"], sums["blk.2.ffn_down_exps.weight"]
    quantised(model, imatrix=importance.write_gguf(tmp_path / "i.gguf", sums), reporter=reporter)
    (warning,) = reporter.warnings
    assert "ffn_down_exps in layer 1, 2" in warning and "ffn_up" not in warning


def test_verify_compares_fused_experts_with_their_halves(family, pair, tmp_path):
    def swapped(found):
        gate, up = (f"blk.1.ffn_{part}_exps.weight" for part in ("gate", "up"))
        return others.fused(found | {gate: found[up], up: found[gate]})

    wrong = others.rebuilt(pair[0][0], tmp_path / "wrong.gguf", tensors=swapped)
    for path, status in ((pair[0][1], "passed"), (wrong, "failed")):
        assert others.weights_step(path, family("4.7-flash").source) == status
