"""--gptq."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from glmtool.convert import convert, quantize
from glmtool.convert.optimize import estimate
from glmtool.convert.optimize.gptq import cost, stage, sweep
from glmtool.convert.optimize.gptq.rounding import builtin_chat_chunks
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.release import check, check_folder, edit, release
from glmtool.report import (
    DamagedError,
    ExistsError,
    OptionError,
)
from tests.convert.test_mtp import add_mtp_shard
from tests.convert.test_quantize import GLM, contents
from tests.support import judges, reference, synthetic
from tests.support.cases import sampled

from .conftest import WIDE

CALIBRATED = {"calibrate": "text.txt", "threads": 1}
FAMILIES = [*GLM, "llama", "qwen3", "olmo3", "granite"]
QUICK = CALIBRATED | {"gptq": True, "calibration_chunks": 2}


@pytest.fixture
def stages(monkeypatch):
    """The first tensor of each stage that is rounded."""
    seen, round_stage = [], sweep.round_stage

    def noted(tensors, *others):
        seen.append(next(iter(tensors)))
        return round_stage(tensors, *others)

    monkeypatch.setattr(sweep, "round_stage", noted)
    return seen


@pytest.mark.parametrize("case", sampled(FAMILIES, lambda case: case in ("glm4", "4.7-flash")))
def test_each_family_has_less_error_than_with_an_imatrix(family, case):
    """Unmodified llama.cpp judges, on tokens that are not calibrated on."""
    made, options = family(case), CALIBRATED | {"outtype": "q4_0", "pure": True}
    Path("text.txt").write_text(TEXT[400:])
    (tokens,) = judges.token_ids(made.path, [TEXT[:400]])
    (plain,) = convert(made.source, "plain.gguf", calibration_chunks=8, **options).files
    (ours,) = convert(made.source, "ours.gguf", calibration_chunks=8, gptq=True, **options).files
    expected, *found = (judges.logits(each.path, tokens[:250]) for each in (made, ours, plain))
    errors = [judges.error(each, expected) for each in found]
    assert errors[0] < errors[1]
    assert [t.type for t in ours.tensors] == [t.type for t in plain.tensors]


@pytest.mark.parametrize("work_per_save", [0, 1e9], ids=["each layer saved", "only the first"])
def test_a_killed_run_resumes(checkpoint, tmp_path, stages, monkeypatch, work_per_save):
    monkeypatch.setattr(sweep, "_WORK_PER_SAVE", work_per_save)
    (whole,) = convert(checkpoint, "whole.gguf", outtype="q4_1", **QUICK).files
    everything, round_stage, advance = [*stages], sweep.round_stage, sweep.PairedForwardPass.advance

    def killed(tensors, *others):
        if "blk.1.ffn_down.weight" in tensors:
            raise KeyboardInterrupt
        return round_stage(tensors, *others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweep, "round_stage", killed)
        convert(checkpoint, "resumed.gguf", outtype="q4_1", **QUICK)
    kept = shutil.copytree(tmp_path / "cache", tmp_path / "kept")
    next(kept.rglob("3.tensor")).unlink()
    (mended,) = convert(
        checkpoint, "mended.gguf", outtype="q4_1", work_dir=kept / "search", **QUICK
    ).files
    assert mended.path.read_bytes() == whole.path.read_bytes()

    stages.clear()
    starts = []
    monkeypatch.setattr(
        sweep.PairedForwardPass,
        "advance",
        lambda paired, stop: (starts.append(paired.original.position), advance(paired, stop)),
    )
    (resumed,) = convert(checkpoint, "resumed.gguf", outtype="q4_1", **QUICK).files
    assert stages == everything[everything.index("blk.1.ffn_down.weight") :] and min(starts) > 0
    assert resumed.path.read_bytes() == whole.path.read_bytes()
    assert not list(tmp_path.rglob("*rounded-*"))


def test_a_tensor_that_feedback_makes_worse_is_rounded_plainly(checkpoint, monkeypatch, reporter):
    round_rows = stage.round_rows
    monkeypatch.setattr(stage, "round_rows", lambda rows, *others: round_rows(-rows, *others))
    (file,) = convert(checkpoint, outtype="q5_0", reporter=reporter, **QUICK).files
    expected = judges.logits(convert(checkpoint).files[0].path, reference.tokens())
    assert judges.error(judges.logits(file.path, reference.tokens()), expected) < 0.3
    assert any("did better on held-out text" in notice for notice in reporter.notices)


def test_a_recipe_mixes_both_kinds_of_rounding(checkpoint, reporter):
    Path("r.toml").write_text(
        '[outputs.fine]\ntype = "q4_0"\ngptq = true\n[outputs.q4_0]\n[outputs.q8_0]\ngptq = true'
    )
    whole = convert(checkpoint).files[0].path
    options = CALIBRATED | {"calibration_chunks": 2, "reporter": reporter}
    fine, plain, q8_0 = quantize(whole, "out/", recipe="r.toml", **options).files
    (alone,) = convert(checkpoint, outtype="q4_0", **QUICK).files
    assert contents(fine.path) == contents(alone.path) != contents(plain.path)
    keys = judges.metadata(fine.path)
    assert (keys["glmtool.gptq.dataset"], keys["glmtool.gptq.chunks_count"]) == ("text.txt", 1)
    assert any("does not cover Q8_0" in notice for notice in reporter.notices)
    (again,) = quantize(fine.path, "again.gguf", outtype="q4_1", allow_requantize=True).files
    for file in (plain, q8_0, again):
        assert not any(key.startswith("glmtool.gptq") for key in judges.metadata(file.path))
    assert check(fine.path).passes()


def test_two_outputs_may_have_the_same_types(checkpoint):
    Path("r.toml").write_text('[outputs.a]\ntype = "q4_0"\n[outputs.b]\ntype = "q4_0"')
    first, second = convert(checkpoint, recipe="r.toml", **QUICK).files
    assert contents(first.path) == contents(second.path)


def test_types_that_need_an_imatrix_need_none(tmp_path):
    wide = synthetic.checkpoint(tmp_path / "wide", **WIDE)
    (file,) = convert(wide, outtype="iq1_m", gptq=True, calibration_chunks=2, threads=2).files
    assert {"IQ1_M", "IQ2_XXS"} <= {tensor.type for tensor in file.tensors}
    assert np.isfinite(judges.logits(file.path, reference.tokens())).all()
    assert not list(tmp_path.rglob("imatrix-*"))


def test_an_mtp_layer_is_rounded_plainly(tmp_path):
    add_mtp_shard(folder := tmp_path / "model", reference.saved(folder, "4.5"))
    ours, plain = (
        judges.tensors(convert(folder, name, outtype="q4_0", **options).files[0].path)
        for name, options in (("ours.gguf", QUICK), ("plain.gguf", {}))
    )
    matrices = [name for name in ours if ours[name].tensor_type == GGMLQuantizationType.Q4_0]
    same = {name for name in matrices if np.array_equal(ours[name].data, plain[name].data)}
    assert same == {name for name in matrices if name.startswith(("blk.3.", "token_embd"))}


@pytest.mark.usefixtures("short_search")
def test_a_target_is_rounded_once_and_its_recipe_repeats_it(tmp_path, stages):
    wide = synthetic.checkpoint(tmp_path / "wide", **WIDE)
    (file,) = convert(wide, "a.gguf", target_size="700K", save_recipe="r.toml", **QUICK).files
    assert 693_000 <= file.path.stat().st_size <= 700_000 and len(stages) == len(set(stages))
    (plain,) = convert(wide, "b.gguf", target_size="700K", **QUICK | {"gptq": False}).files
    assert file.search.kl_divergence < plain.search.kl_divergence
    (again,) = convert(wide, "c.gguf", recipe="r.toml", **QUICK | {"gptq": False}).files
    assert again.path.read_bytes() == file.path.read_bytes()


def test_a_release_keeps_what_it_has_rounded(speaker, stages):
    options = QUICK | {"outtype": "q5_1", "context": 64, "chunks": 2}
    for _ in range(2):
        manifest = json.loads(release(speaker.source, "out", **options).manifest.read_text())
    assert stages and len(stages) == len(set(stages))
    assert [model["gptq"] for model in manifest["models"]] == [False, True]
    assert "error feedback" in Path("out/README.md").read_text()
    assert all(report.passes() for report in check_folder("out"))


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"outtype": None}, OptionError, "--gptq"),
        ({"outtype": "bf16"}, OptionError, "--gptq"),
        ({"vocab_only": True}, OptionError, "--vocab-only"),
        ({"calibration_chunks": 1}, OptionError, "--calibration-chunks"),
        ({"part": "1/2", "split_max_tensors": 4}, OptionError, "--part"),
        ({"output": "text.txt", "calibrate": None}, ExistsError, "text.txt"),
    ],
)
def test_refusals_come_before_any_rounding(checkpoint, stages, options, error, named):
    with pytest.raises(error, match=named):
        convert(checkpoint, **QUICK | {"outtype": "q4_0"} | options)
    assert not stages and not list(Path().rglob("*.gguf"))


def test_a_text_too_long_for_the_memory_is_refused_with_one_that_fits(speaker, monkeypatch):
    """The speaker has a template, so the built-in chats take memory too."""
    monkeypatch.setattr(cost.SweepCost, "memory", lambda self, chunks: 1000 * chunks)
    monkeypatch.setattr(estimate, "available_memory", lambda: 5500)
    options = QUICK | {"outtype": "q4_0", "calibration_chunks": 8}
    with pytest.raises(OptionError) as refusal:
        convert(speaker.source, **options)
    advised = int(re.findall(r"\d+", refusal.value.remedy)[0])
    convert(speaker.source, **options | {"calibration_chunks": advised})
    assert advised == 4


def test_experts_that_never_fired_are_named(family, reporter):
    Path("text.txt").write_text("~" * 2000)
    convert(family("4.5").source, outtype="q4_0", reporter=reporter, **QUICK)
    assert any("_exps" in notice and "never fired" in notice for notice in reporter.notices)


def test_a_damaged_weight_is_named(tmp_path):
    tensors = synthetic.random_tensors(synthetic.SMALL)
    tensors["model.layers.1.mlp.down_proj.weight"][3, 5] = np.nan
    with pytest.raises(DamagedError, match=r"layers\.1\.mlp\.down_proj.*NaN"):
        convert(synthetic.checkpoint(tmp_path / "model", tensors), outtype="q4_0", **QUICK)


def test_a_dry_run_gives_the_cost(glmtool, checkpoint, tmp_path):
    options = ["--outtype", "q4_0", "--gptq", "--calibrate", "text.txt", "--dry-run"]
    said = " ".join(glmtool("convert", checkpoint, *options).stderr.split())
    assert re.search(r"\d minutes? on .* MB of memory and .*B of scratch disk", said)
    assert not (tmp_path / "cache").exists() and not list(tmp_path.glob("*.gguf"))


def test_a_text_gains_some_replies_if_the_model_has_a_template(speaker):
    model = open_whole_model(speaker.path)
    chunks = builtin_chat_chunks(model.metadata, 2)
    assert chunks.shape == (2, 512) and set(model.vocab.control.values()) & set(chunks[:, 1:].flat)
    edit(speaker.path, bare := Path("bare.gguf"), remove=["tokenizer.chat_template"])
    assert builtin_chat_chunks(open_whole_model(bare).metadata, 2).shape == (0, 512)
