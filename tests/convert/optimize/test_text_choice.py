"""The default text, its amount, and the report of what the experts saw."""

import json
from pathlib import Path

import numpy as np
import pytest

from glmtool.convert import convert
from glmtool.convert.optimize import calibration, estimate, text_choice
from glmtool.convert.optimize.gptq.cost import SweepCost
from glmtool.measure import text_coverage
from glmtool.measure.text_coverage import default_chunks
from glmtool.report import OptionError
from tests.support import judges

GPTQ = {"outtype": "q4_1", "gptq": True, "threads": 1}


@pytest.fixture
def chosen(monkeypatch):
    """Return the text that a dry run chooses."""
    seen, choose = [], text_choice.choose_calibration_text
    monkeypatch.setattr(
        text_choice, "choose_calibration_text", lambda *it: (seen.append(choose(*it)), seen[-1])[1]
    )
    return lambda source, **options: (convert(source, dry_run=True, **GPTQ | options), seen[-1])[1]


@pytest.fixture
def short_builtin_text(monkeypatch):
    whole = text_choice.calibration_chunks
    monkeypatch.setattr(text_choice, "calibration_chunks", lambda file, _: whole(file, 2))


@pytest.mark.parametrize(
    ("used", "experts", "expected"), [(0, 0, 20), (2, 4, 20), (8, 32, 32), (8, 256, 256)]
)
def test_the_amount_follows_an_experts_share(monkeypatch, used, experts, expected):
    monkeypatch.setattr(text_coverage, "TOKENS_AN_EXPERT", 4096)
    keys = {"general.architecture": "x", "x.expert_used_count": used, "x.expert_count": experts}
    assert default_chunks(keys) == expected


def test_a_default_is_lowered_to_gptqs_memory_and_can_be_repeated(checkpoint, chosen, monkeypatch):
    monkeypatch.setattr(SweepCost, "memory", lambda _, chunks: chunks)
    for module in (text_choice, estimate):
        monkeypatch.setattr(module, "available_memory", lambda: 14)
    lowered = chosen(checkpoint)
    assert 2 < lowered.count < 14
    assert lowered.key == chosen(checkpoint, calibration_chunks=lowered.count).key


def test_a_large_model_never_writes(checkpoint, chosen, short_builtin_text, monkeypatch):
    monkeypatch.setattr(text_choice, "_MOST_WEIGHTS_TO_WRITE", 1)
    text = chosen(checkpoint)
    assert (text.count, text.own_count) == (2, 0)


@pytest.mark.exhaustive
def test_a_small_model_writes_the_rest_once(checkpoint, short_builtin_text, monkeypatch):
    options = GPTQ | {"calibration_chunks": 3, "work_dir": "work"}
    first = convert(checkpoint, "first.gguf", **options).files[0].path
    (record,) = Path("work").rglob("measurements.json")
    assert np.shape(json.loads(record.read_text())["own_text"]) == (1, 512)
    monkeypatch.delattr(calibration, "write_own_text")
    assert (
        convert(checkpoint, "again.gguf", **options).files[0].path.read_bytes()
        == first.read_bytes()
    )


def test_each_of_several_files_is_held_out_from(checkpoint, chosen):
    for letter in "ab":
        Path(letter).write_text(letter * 8 * 512)
    calibrating, held_out = chosen(checkpoint, calibrate=["a", Path("b")]).split()
    assert bytes(held_out[:, -1].tolist()) == b"abab" and len(calibrating) == 12


@pytest.mark.parametrize(
    ("names", "gptq", "needed"), [("abc", False, 3), ("ab", True, 3), ("abc", True, 5)]
)
def test_too_few_chunks_for_the_files_are_refused(checkpoint, chosen, names, gptq, needed):
    for letter in names:
        Path(letter).write_text(letter * 4 * 512)
    options = {"calibrate": [*names], "gptq": gptq}
    with pytest.raises(OptionError, match=f"Give --calibration-chunks {needed} "):
        chosen(checkpoint, calibration_chunks=needed - 1, **options)
    calibrating, _ = chosen(checkpoint, calibration_chunks=needed, **options).split()
    assert sorted(bytes(calibrating[:, -1].tolist()).decode()) == [*names]


def test_the_coverage_is_the_imatrixs_and_a_short_text_is_warned_of(family, reporter):
    options = {"calibrate": "text.txt", "calibration_chunks": 2, "work_dir": "work"}
    result = convert(family("4.5").source, outtype="q4_0", reporter=reporter, **options)
    tensors = judges.tensors(next(Path("work").rglob("imatrix-*.gguf")))
    counts = np.ravel(
        [each.data for name, each in tensors.items() if "_exps.weight.counts" in name]
    )
    coverage = result.calibration
    assert (coverage.tokens, coverage.least_expert_tokens) == (1024, counts.min())
    assert abs(coverage.typical_expert_tokens - np.median(counts)) <= 0.5
    assert coverage.describe() in reporter.notices
    assert any("text.txt" in warning for warning in reporter.warnings)
