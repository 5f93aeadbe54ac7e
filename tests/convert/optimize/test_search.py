"""--target-size, --target-bpw and --calibrate."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from glmtool.convert import convert, quantize
from glmtool.convert.optimize.search import probing
from glmtool.convert.optimize.search.sensitivity import TensorCosts
from glmtool.measure import runner
from glmtool.release import check, check_folder, imatrix, release
from glmtool.report import ExistsError, OptionError
from tests.convert.test_mtp import add_mtp_shard
from tests.convert.test_quantize import GLM, contents
from tests.support import judges, reference, synthetic
from tests.support.cases import sampled

from .conftest import WIDE

QUICK = {"calibrate": "text.txt", "calibration_chunks": 2, "threads": 1}
PROBE = "a probe"


@pytest.fixture
def wide(tmp_path):
    return synthetic.checkpoint(tmp_path / "wide", **WIDE)


@pytest.fixture
def runs(monkeypatch):
    """The number of tokens in each run of a model, or PROBE."""
    seen, logits, divergences = [], runner.Runner.logits, probing.Prober.divergences

    def counted(self, tokens, first=0):
        seen.append(len(tokens))
        return logits(self, tokens, first)

    def probed(self, groups):
        seen.extend([PROBE] * len(groups))
        return divergences(self, groups)

    monkeypatch.setattr(runner.Runner, "logits", counted)
    monkeypatch.setattr(probing.Prober, "divergences", probed)
    return seen


def types_of(file):
    return {tensor.name.removesuffix(".weight"): tensor.type for tensor in file.tensors}


def divergence(path, source):
    """By unmodified llama.cpp, on tokens that no search has seen."""
    whole = convert(source, "whole.gguf", force=True).files[0].path
    p, q = (
        torch.tensor(judges.logits(each, reference.tokens())).log_softmax(1)
        for each in (whole, path)
    )
    return (p.exp() * (p - q)).sum(1).mean().item()


@pytest.mark.parametrize("case", sampled(GLM, lambda case: case in ("4.5", "4.7-flash")))
def test_it_runs_on_each_family(family, case):
    (stock,) = convert(family(case).source, outtype="q8_0", dry_run=True).files
    (file,) = convert(
        family(case).source, target_size=(size := stock.size * 9 // 10), **QUICK
    ).files
    assert 0.98 * size <= file.path.stat().st_size <= size
    assert 0 < file.search.kl_divergence < 1 and check(file.path).passes()
    assert np.isfinite(judges.logits(file.path, reference.tokens())).all()
    assert all(kind == "F32" for name, kind in types_of(file).items() if "gate_inp" in name)


@pytest.mark.parametrize("layers", sampled([4, 8], lambda layers: layers == 4))
def test_a_sensitive_tensor_gets_more_bits(tmp_path, layers):
    """Its own rounding error, as a share of its values, is the same as its neighbours'."""
    config, middle = WIDE | {"num_hidden_layers": layers}, layers // 2
    tensors = synthetic.random_tensors(synthetic.SMALL | config)
    for name in tensors:
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensors[name] *= 1 if name == f"model.layers.{middle}.mlp.down_proj.weight" else 0.01
    source = synthetic.checkpoint(tmp_path / "model", tensors, **config)
    (measured,) = convert(source, "measured.gguf", target_bpw=4, **QUICK).files
    sizes = {t.name: t.size for t in measured.tensors if "ffn_down" in t.name}
    assert sizes.pop(f"blk.{middle}.ffn_down.weight") > max(sizes.values())
    (by_rule,) = convert(source, "rule.gguf", target_bpw=4, measure=False, **QUICK).files
    assert divergence(measured.path, source) < 0.7 * divergence(by_rule.path, source)
    assert measured.search.kl_divergence < 0.7 * measured.search.stock_kl_divergence


def test_a_ladder_fills_each_size_and_repeats_exactly(wide, tmp_path):
    options = {
        "target_size": "600K,0.7MiB",
        "target_bpw": [6.5],
        "threads": 1,
        "calibration_chunks": 2,
    }
    first = convert(wide, "a/", save_recipe="saved/mix.toml", **options)
    limits = [600_000, int(0.7 * 2**20), int(6.5 * first.parameters / 8)]
    for file, limit in zip(first.files, limits, strict=True):
        assert 0.99 * limit <= file.path.stat().st_size <= limit == file.search.target_size
    assert [file.name.partition("-")[0] for file in first.files] == ["600KB", "0.7MiB", "6.5bpw"]
    figures = [file.search.kl_divergence for file in first.files]
    assert figures == sorted(figures, reverse=True)

    shutil.rmtree(tmp_path / "cache")
    moved = shutil.copytree(wide, tmp_path / "elsewhere" / wide.name)
    again = convert(moved, "b/", **options)
    shutil.rmtree(tmp_path / "cache")
    from_recipe = convert(wide, "c/", recipe="saved/mix.toml")
    assert not (tmp_path / "cache").exists()
    for files in zip(first.files, again.files, from_recipe.files, strict=True):
        assert len({(file.path.name, file.path.read_bytes()) for file in files}) == 1


def test_a_killed_search_resumes_and_another_size_probes_nothing(wide, tmp_path, monkeypatch, runs):
    (whole,) = convert(wide, "whole.gguf", target_bpw=5, work_dir="first", **QUICK).files
    probes, divergences = runs.count(PROBE), probing.Prober.divergences

    def killed(self, groups):
        if PROBE in runs:
            raise KeyboardInterrupt
        return divergences(self, groups)

    runs.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(probing.Prober, "divergences", killed)
        convert(wide, "resumed.gguf", target_bpw=5, **QUICK)
    (resumed,) = convert(wide, "resumed.gguf", target_bpw=5, **QUICK).files
    assert runs.count(PROBE) == probes
    assert resumed.path.read_bytes() == whole.path.read_bytes()
    runs.clear()
    convert(wide, "other.gguf", target_bpw=6, **QUICK)
    assert PROBE not in runs and not list(tmp_path.rglob("*.glmtool-*.gguf"))


def test_a_resumed_run_replaces_only_its_own_recipe(wide):
    options = {"target_size": "700K", "measure": False, "resume": True, "save_recipe": "r.toml"}
    for _ in range(2):
        convert(wide, **options)
    Path("r.toml").write_text("# mine")
    with pytest.raises(ExistsError):
        convert(wide, **options)
    assert Path("r.toml").read_text() == "# mine"


def test_a_forced_recipe_replaces_no_model_and_no_input(wide):
    whole = convert(wide, "saved/m.gguf").files[0].path
    matrix, before = imatrix(whole, "m.gguf", text="text.txt", chunks=2).path, whole.read_bytes()
    options = {"outtype": "q4_0", "imatrix": matrix, "force": True}
    for output, recipe in [("a", "saved/r.toml"), ("b/m.gguf", "b/r.toml"), ("c", "d/m.gguf")]:
        with pytest.raises(OptionError):
            quantize(whole, output, save_recipe=recipe, **options)
    assert whole.read_bytes() == before


@pytest.mark.usefixtures("short_search")
def test_changed_weights_are_measured_again(wide, runs):
    convert(wide, "a.gguf", target_bpw=5, **QUICK)
    before, tensors = len(runs), synthetic.random_tensors(synthetic.SMALL | WIDE)
    synthetic.checkpoint(wide, {name: -values for name, values in tensors.items()}, **WIDE)
    convert(wide, "b.gguf", target_bpw=5, **QUICK)
    assert PROBE in runs[before:]


@pytest.mark.usefixtures("short_search")
def test_pins_are_kept_and_the_rest_is_spent(wide):
    pins = {"tensor_types": {r"blk\.1\.attn_q": "q8_0"}, "token_embedding_type": "q2_k"}
    (file,) = convert(wide, target_size="700K", **pins, **QUICK).files
    assert (types_of(file)["blk.1.attn_q"], types_of(file)["token_embd"]) == ("Q8_0", "Q2_K")
    assert 693_000 <= file.size <= 700_000


def test_a_better_stock_mix_is_used(wide, monkeypatch):
    of = TensorCosts.of
    monkeypatch.setattr(
        TensorCosts, "of", lambda self, name, kind: of(self, name, kind) * 1e-9 ** ("blk.0" in name)
    )
    (stock,) = convert(wide, outtype="q4_k_m", dry_run=True).files
    (file,) = convert(wide, target_size=stock.size + 2000, **QUICK).files
    assert types_of(file) == types_of(stock)
    assert file.search.kl_divergence == file.search.stock_kl_divergence


@pytest.mark.usefixtures("short_search")
def test_the_smallest_size_that_a_refusal_names_can_be_reached(wide, runs):
    with pytest.raises(OptionError) as refusal:
        convert(wide, target_size="100K", **QUICK)
    assert not runs
    smallest = int(re.search(r"\(([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    (file,) = convert(wide, target_size=smallest, **QUICK).files
    assert smallest - 2000 < file.path.stat().st_size <= smallest


def test_shards_count_with_their_headers(wide):
    (file,) = convert(wide, "out/", target_size="700K", measure=False, split_max_tensors=2).files
    assert len(file.shards) > 5 and 690_000 <= sum(p.stat().st_size for p in file.shards) <= 700_000


def test_the_rules_protect_what_a_probe_cannot_judge(tmp_path):
    folder = tmp_path / "model"
    reference.saved(folder, "5.2", hidden_size=256)
    (file,) = convert(folder, target_size="710K", measure=False, dry_run=True).files
    bits = {t.name: 8 * t.size / np.prod(t.shape) for t in file.tensors if len(t.shape) > 1}
    for part, least in {"gate_inp": 16, "indexer": 8, "kv_a_mqa": 5, "shexp": 4}.items():
        assert min(value for name, value in bits.items() if part in name) >= least
    assert min(value for name, value in bits.items() if "_exps" in name) < 4


@pytest.mark.usefixtures("short_search")
def test_an_mtp_layer_needs_no_importance(tmp_path):
    add_mtp_shard(folder := tmp_path / "model", reference.saved(folder, "4.5"))
    (file,) = convert(folder, target_bpw=9, **QUICK).files
    assert any("nextn" in name for name in types_of(file)) and check(file.path).passes()


def test_calibrating_on_the_way_equals_the_two_commands(wide):
    whole = convert(wide).files[0].path
    matrix = imatrix(whole, "matrix.gguf", text="text.txt", chunks=2, threads=1).path
    (expected,) = quantize(whole, "two.gguf", outtype="iq2_s", imatrix=matrix).files
    for verb, source in ((convert, wide), (quantize, whole)):
        (file,) = verb(source, verb.__name__, outtype="iq2_s", **QUICK).files
        assert contents(file.path) == contents(expected.path)


@pytest.mark.usefixtures("short_search")
def test_a_recipe_with_a_target_and_a_given_matrix(wide):
    whole = convert(wide).files[0].path
    imatrix(whole, "matrix.gguf", text="text.txt", chunks=2)
    Path("r.toml").write_text('imatrix = "matrix.gguf"\n[outputs.small]\ntarget_size = "600K"')
    before = whole.read_bytes()
    (file,) = quantize(whole, recipe="r.toml", calibration_chunks=2).files
    assert file.name == "small" and 594_000 <= file.size <= 600_000 and file.search.kl_divergence
    assert judges.metadata(file.path)["quantize.imatrix.file"] == "matrix.gguf"
    assert whole.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"target_size": "big"}, OptionError, "--target-size"),
        ({"target_size": 0}, OptionError, "--target-size"),
        ({"target_bpw": "nan"}, OptionError, "--target-bpw"),
        ({"target_bpw": 5, "pure": True}, OptionError, "--pure"),
        ({"target_bpw": 5, "vocab_only": True}, OptionError, "--vocab-only"),
        ({"target_bpw": 5, "calibration_chunks": 1}, OptionError, "--calibration-chunks"),
        ({"target_bpw": 5, "part": "1/2", "split_max_tensors": 4}, OptionError, "--part"),
        ({"target_bpw": 5, "output": "text.txt"}, ExistsError, "text.txt"),
        ({"target_bpw": 5, "save_recipe": "text.txt"}, ExistsError, "text.txt"),
        (
            {"target_bpw": 5, "calibrate": "text.txt", "save_recipe": "text.txt", "force": True},
            OptionError,
            "text.txt",
        ),
        ({"calibrate": "text.txt"}, OptionError, "--calibrate"),
        ({"outtype": "q8_0", "measure": False}, OptionError, "--no-measure"),
        ({"outtype": "q8_0", "calibration_chunks": 3}, OptionError, "--calibration-chunks"),
    ],
)
def test_refusals_come_before_any_run(wide, runs, options, error, named):
    with pytest.raises(error, match=named):
        convert(wide, **options)
    assert not runs and not list(Path().rglob("*.gguf"))


def test_the_command_prints_the_mix_and_a_dry_run_its_cost(glmtool, wide, tmp_path):
    command = ["convert", wide, "--target-size", "700K", "--calibrate", "text.txt", "-t", 1]
    dry = glmtool(*command, "--dry-run")
    assert re.search(r"minutes? on.*scratch disk.*free memory", dry.stderr, re.DOTALL)
    assert not (tmp_path / "cache").exists() and not list(tmp_path.glob("*.gguf"))
    done = glmtool(*command, "--calibration-chunks", 2)
    assert re.search(r"ffn_down +0.*Q\d", done.stderr)
    assert re.search(r"held-out text: 0\.\d+ in .* has 0\.\d+", done.stderr)
    assert Path(done.stdout.strip()).stat().st_size <= 700_000
    by_rule = glmtool(*command, "--calibration-chunks", 2, "--no-measure", "--force", "--json")
    (file,) = json.loads(by_rule.stdout)["files"]
    assert file["search"]["target_size"] == 700_000 and file["search"]["kl_divergence"] is None


@pytest.mark.usefixtures("short_search")
def test_a_release_of_targets(speaker, tmp_path):
    (stock,) = convert(speaker.source, outtype="q5_1", dry_run=True).files
    options = QUICK | {"target_size": stock.size + 9000, "context": 64, "chunks": 2}
    for _ in range(2):  # the second run keeps what the first finished
        manifest = json.loads(release(speaker.source, "out", **options).manifest.read_text())
    assert [model["uses_imatrix"] for model in manifest["models"]] == [False, True]
    assert (tmp_path / "out" / manifest["imatrix"]["file"]).exists()
    assert all(report.passes() for report in check_folder("out"))


def test_a_plain_conversion_imports_nothing_of_the_search(checkpoint):
    program = (
        "import sys; from glmtool.convert import convert; convert(sys.argv[1], outtype='q8_0'); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, checkpoint], text=True).split()
    assert "glmtool.convert.pipeline" in loaded and "glmtool.convert.optimize" not in loaded
