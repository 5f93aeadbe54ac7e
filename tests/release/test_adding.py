"""Adding a type to a release, and asking again for one that it has."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from glmtool.audit.verification.outcome import degraded
from glmtool.convert import convert
from glmtool.measure.sample_text import TEXT
from glmtool.release import FaultError, LeftOutError, check_folder, gate, release
from glmtool.report import ChangedError, ExistsError, MismatchError
from tests.support import quantised

from .conftest import SHORT, contents

UNCALIBRATED = {"calibrate": None, "calibration_chunks": None}


def manifest():
    return json.loads(Path("out/manifest.json").read_text())


def models():
    return {model["name"]: model for model in manifest()["models"]}


def fail(*_):
    raise FaultError("It rambles.")


def how_made(name):
    lines = Path("out/README.md").read_text().splitlines()
    return next((line for line in lines if name in line and "quantised with" in line), None)


@pytest.fixture
def code():
    Path("code.txt").write_text("\n".join(reversed(TEXT.splitlines())))
    return "code.txt"


def test_another_text_gets_an_imatrix_of_its_own(out, again, code):
    before = contents(out)
    with pytest.raises(ChangedError, match="another importance matrix"):
        again(calibrate=code, dry_run=True)
    again(outtype="q4_0", overrule="stopping", calibrate=code)
    again(outtype="q5_1,q4_0", overrule="stopping", **UNCALIBRATED)
    assert "`imatrix.gguf`, from 2 chunks of calibration.txt" in how_made("Q5")
    assert f"`{models()['Q4_0']['imatrix']}`, from 2 chunks of code.txt" in how_made("Q4")
    assert all(contents(out)[name] == before[name] for name in before if name.endswith(".gguf"))
    assert len([*out.glob("imatrix*")]) == 2 and check_folder(out)[0].findings == ()


def test_a_file_is_described_by_its_own_keys_once_its_imatrix_is_gone(out, again, code):
    (out / "imatrix.gguf").unlink()
    again(outtype="q4_0", overrule="stopping", calibrate=code)
    assert "not in this repository, from 2 chunks of calibration.txt" in how_made("Q5")
    assert "code.txt" in how_made("Q4") and models()["Q4_0"]["calibration"]["is_released"]


@pytest.mark.exhaustive
def test_a_deleted_imatrix_is_made_again_only_from_its_own_text(speaker):
    options = SHORT | {"outtype": "q4_0", "calibration_chunks": 1, "overrule": "weights"}
    for change in ({}, {}, {"outtype": "q4_0,q4_1", "calibration_chunks": 2}):
        Path("out/imatrix-default.gguf").unlink(missing_ok=True)
        release(speaker.source, "out", **options | change)
        assert models()["Q4_0"]["calibration"]["is_released"] == (not change)
    assert "from 1 chunk of" in how_made("0:") and "from 2 chunks of" in how_made("1:")


@pytest.mark.exhaustive
def test_two_passes_warn_once_of_a_second_rounding(speaker, reporter, monkeypatch):
    monkeypatch.setattr(gate.Gate, "admit", fail)
    source, _ = quantised.quantise_folder(
        shutil.copytree(speaker.source, Path("twin/model").absolute()), quantised.integers(8)
    )
    with pytest.raises(FaultError, match="rambles"):
        release(source, "out", outtype="q8_0,q4_0", calibration_chunks=1, reporter=reporter)
    assert sum("a second time" in each for each in reporter.warnings) == 1


def test_a_q8_0_uses_no_imatrix_and_stays_under_any(finished, out, again):
    next(out.glob("*Q8_0.gguf")).unlink()
    again(outtype="q8_0", imatrix=finished[0] / "imatrix.gguf", **UNCALIBRATED)
    first = models()["Q8_0"]
    assert not first["uses_imatrix"] and not how_made("Q8")
    again(outtype="q8_0", **UNCALIBRATED)
    assert models()["Q8_0"] == first


@pytest.mark.parametrize(
    "changes",
    [
        {"gptq": True},
        {"tensor_types": ["ffn=q8_0"]},
        {"base_model": "me/original"},
        {"use_imatrix": False, **UNCALIBRATED},
    ],
)
def test_a_type_that_was_made_otherwise_is_refused_in_a_dry_run(out, again, changes):
    with pytest.raises(ChangedError, match="Give the same options") as caught:
        again(dry_run=True, **changes)
    assert "--force" not in str(caught.value)


@pytest.mark.exhaustive
def test_a_searched_type_is_refused_first_with_other_options(speaker):
    options = SHORT | {"outtype": "q5_1", "best": True, "calibration_chunks": 2, "threads": 1}
    release(speaker.source, "out", stock=False, **options)
    release(speaker.source, "out", dry_run=True, **options)
    for change, named in [
        ({"size_only": True}, "--size-only"),
        ({"best": False}, "--best"),
        ({"calibration_chunks": 3}, "--calibration-chunks"),
    ]:
        with pytest.raises(ChangedError, match=f"differs in .*{named}"):
            release(speaker.source, "out", dry_run=True, **options | change)


@pytest.mark.exhaustive
def test_a_pruned_release_takes_only_what_is_pruned_alike(family):
    whole = family("4.5")
    options = SHORT | {"prune_experts": 2, "calibration_chunks": 2, "threads": 1}
    release(whole.source, "out", outtype="q8_0", overrule="stopping", **options)
    for change, error, named in [
        ({"calibration_chunks": 3}, ChangedError, "--calibration-chunks.*another folder"),
        ({"prune_experts": 3}, ChangedError, "give --prune-experts 2"),
        ({"prune_experts": None}, ChangedError, "give --prune-experts 2"),
        ({"against": [whole.path]}, MismatchError, "--baseline WHOLE"),
    ]:
        with pytest.raises(error, match=named):
            release(whole.source, "out", outtype="q4_0", dry_run=True, **options | change)
    (alike,) = convert(whole.source, outtype="q4_0", prune_experts=2, calibration_chunks=2).files
    release(
        whole.source, "out", outtype="q8_0", overrule="stopping", against=[alike.path], **options
    )
    assert list(models()) == ["F32", "Q8_0"] and manifest()["rivals"][0]["quality"]


def test_advice_to_force_says_what_that_removes(out, again):
    (out / "SHA256SUMS").write_text("Mine")
    with pytest.raises(ExistsError, match="--force also removes the types"):
        again()


@pytest.mark.parametrize("has_records", [True, False])
def test_a_kept_type_keeps_its_gate(out, again, monkeypatch, has_records):
    again(max_kl_for={"q5_1": -1}, overrule="q5_1:baseline")
    if not has_records:
        (out / ".glmtool-release.json").unlink()
    with monkeypatch.context() as patch, pytest.raises(FaultError):
        patch.setattr(gate.Gate, "admit", fail)
        again(outtype="q8_0", **UNCALIBRATED)
    again(outtype="q8_0", **UNCALIBRATED)
    assert "overruled" in [step["verdict"] for step in models()["Q5_1"]["steps"]]
    assert manifest()["recommended"] == "Q8_0"


def test_a_type_that_is_left_out_and_then_released(out, again, reporter):
    with (out / "Modelfile").open("a") as file:
        file.write("# Mine")
    with pytest.raises(LeftOutError):
        again(max_kl_for={"q5_1": -1}, reporter=reporter)
    assert any("Modelfile names model-Q5_1.gguf" in each for each in reporter.warnings)
    again(use_imatrix=False, **UNCALIBRATED)
    assert "Q5_1" in models() and not (out / ".left-out").exists()


def test_a_flaw_stays_on_the_card_when_its_step_is_skipped(out, again, monkeypatch):
    judge = gate.Verifier.judge

    def finding_loops(*arguments, **keywords):
        found = judge(*arguments, **keywords)
        steps = [degraded("loops", "It loops.") if s.name == "loops" else s for s in found.steps]
        return replace(found, steps=tuple(steps)) if "Q5_1" in found.file else found

    with monkeypatch.context() as patch:
        patch.setattr(gate.Verifier, "judge", finding_loops)
        again()
    with monkeypatch.context() as patch, pytest.raises(FaultError):
        patch.setattr(gate.Gate, "admit", fail)
        again(outtype="q8_0", **UNCALIBRATED)
    again(outtype="q8_0", **UNCALIBRATED)
    assert manifest()["recommended"] == "Q8_0"
    assert "It loops." in (out / "README.md").read_text()


def test_a_card_template_and_idle_options_last_into_the_next_run(out, again):
    Path("card.jinja").write_text("{{ card }} Not for hospitals.")
    again(card_template="card.jinja")
    again(outtype="q8_0", calibrate=None, calibration_chunks=2)
    assert (out / "README.md").read_text().endswith("Not for hospitals.\n")
