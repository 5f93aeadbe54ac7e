"""--prune-experts."""

import json
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from glmtool.chat import Chat
from glmtool.convert import convert, quantize
from glmtool.convert.optimize.prune import auto, loss, scoring
from glmtool.convert.optimize.prune.naming import label_of_text, pruned_name
from glmtool.convert.pruning import read_pruning
from glmtool.library.hub_gguf import choose_gguf
from glmtool.measure import runner
from glmtool.model.model_file import open_whole_model
from glmtool.release import check, verify
from glmtool.report import MismatchError, OptionError, UnsupportedError
from tests.engine.test_drafts import first_guesses
from tests.support import importance, judges, mtp, published, reference
from tests.support.cases import only_first, sampled
from tests.support.decoding import Benches
from tests.support.hub import as_the_hub

from .conftest import WIDE

QUICK = {"calibrate": "text.txt", "calibration_chunks": 2, "threads": 1}
GLM = ["4.5 groups", "5.3-flash", "4.5", "4.5v", "4.6v", "4.7-flash", "5", "5.2"]
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def runs(monkeypatch):
    """The tokens of each run of a model."""
    seen, logits = [], runner.Runner.logits

    def recorded(self, tokens, first=0):
        seen.append(list(tokens))
        return logits(self, tokens, first)

    monkeypatch.setattr(runner.Runner, "logits", recorded)
    return seen


@pytest.fixture
def one_domain(monkeypatch):
    """The loss is measured only on the text's own held-out chunk."""
    monkeypatch.setattr(loss, "held_out_chunks", lambda *_: {})


@contextmanager
def masked(kept):
    """transformers' routers, in the order in which they run, never choose another expert."""
    rows, biases = iter(kept.values()), {}

    def mask(module, _):
        if hasattr(module, "e_score_correction_bias"):
            bias = biases.setdefault(module, module.e_score_correction_bias)
            allowed = torch.isin(torch.arange(len(bias)), torch.tensor(next(rows)))
            module.e_score_correction_bias = bias.where(allowed, -torch.inf)

    with register_module_forward_pre_hook(mask):
        yield
    assert next(rows, None) is None
    for module, bias in biases.items():
        module.e_score_correction_bias = bias


def torch_scores(run):
    """For each layer of experts that `run` calls, the sum of each one's squared weighted output."""
    found = []

    def see(module, given, _):
        if type(module).__name__.endswith("Experts"):
            hidden, chosen, weights = given
            parts = (module.forward(hidden, chosen, weights * (chosen == n)) for n in range(8))
            found.append([part.square().sum().item() for part in parts])

    with register_module_forward_hook(see):
        run()
    return found


@pytest.mark.parametrize("case", only_first(1, GLM))
def test_the_logits_are_transformers_with_the_same_experts_masked(family, case, one_domain):
    whole, removed = family(case), 4
    if case == "4.5 groups":  # its groups of two have none to spare
        whole = type(whole)(
            source=Path("wide"), model=reference.saved(Path("wide"), case, n_routed_experts=12)
        )
    result = convert(whole.source, outtype="f32", prune_experts=removed, **QUICK)
    path, ids = result.files[0].path, reference.tokens()
    found = judges.logits(path, ids)
    with masked(result.pruning.kept):
        assert judges.error(found, reference.logits(whole.model, ids)) < 1e-4
    assert judges.error(found, reference.logits(whole.model, ids)) > 1e-2
    assert read_pruning(open_whole_model(path).metadata) == result.pruning
    assert check(path, source=whole.source).passes()


@pytest.mark.parametrize("case", only_first(1, mtp.FAMILIES))
def test_the_mtp_layer_is_scored_and_still_drafts(tmp_path, case, monkeypatch, runs, one_domain):
    whole, judge = mtp.with_a_good_layer(tmp_path / "model", case)
    result = quantize(whole, prune_experts=3, work_dir="work", **QUICK)
    expected, kept = torch_scores(lambda: judge(runs[0])), result.pruning.kept
    stored = judges.tensors(next(Path("work").glob("*/expert-scores-*.gguf")))
    assert len(expected) == len(kept) == len(stored) // 2
    for (layer, experts), theirs in zip(kept.items(), expected, strict=True):
        ours = stored[f"blk.{layer}.ffn_moe_weighted.in_sum2"].data.ravel()
        assert ours == pytest.approx(theirs, abs=0.03 * max(theirs))
        assert set(experts) == set(np.argsort(ours)[3:])

    with Benches(result.files[0].path, mtp=True) as benches:
        bench = benches(mtp=True)
        guesses = first_guesses(bench.drafter, monkeypatch)
        reply = bench.run(reference.tokens()[:30], max_tokens=20)
    with masked(kept):
        theirs = judge(list(reply.sequence))[[*guesses]]
    assert len(guesses) > 1 and judges.error(np.array([*guesses.values()]), theirs) < 1e-4


def with_fused_experts_and_scales(source, target):
    """As llama.cpp's converter writes gate and up in one tensor, and a scale for each expert."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    for name, tensor in tensors.items():
        data = np.array(tensor.data)
        if "ffn_gate_exps" in name:
            data = np.concatenate([data, tensors[name.replace("gate", "up")].data], axis=1)
            writer.add_tensor(name.replace("gate", "gate_up"), data, raw_dtype=tensor.tensor_type)
        elif "ffn_up_exps" not in name:
            writer.add_tensor(name, data, raw_dtype=tensor.tensor_type)
        if "ffn_down_exps" in name:
            writer.add_tensor(name.replace("weight", "scale"), np.linspace(1, 2, 8, dtype="f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def test_a_quantised_gguf_is_sliced_and_not_rounded_again(family, glmtool, small_chunks):
    plain = quantize(family("4.7-flash").path, "plain.gguf", outtype="q4_0").files[0].path
    whole = with_fused_experts_and_scales(plain, Path("Tiny-9B-Chat-UD-Q4_K_XL.gguf"))
    calibration = ["--calibrate", "text.txt", "--calibration-chunks", 2, "--threads", 1]
    done = glmtool("quantize", whole, "--prune-experts", 3, *calibration, "--json")
    assert done.returncode == 0, done.stderr
    result, before = json.loads(done.stdout), judges.tensors(whole)
    path, kept = Path(result["files"][0]["path"]), result["pruning"]["kept"]
    after, size = judges.tensors(path), judges.metadata(path)["general.size_label"]
    assert path.name == f"Tiny-{size}-Chat-pruned-text-UD-Q4_K_XL.gguf" and size.startswith("5x")
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        is_routed = any(part in name for part in ("_exps.", "gate_inp", "exp_probs_b"))
        expected = tensor.data[kept[name.split(".")[1]]] if is_routed else tensor.data
        assert after[name].tensor_type == tensor.tensor_type
        assert np.array_equal(after[name].data, expected), name
    assert np.isfinite(judges.logits(path, reference.tokens())).all()
    domains = [each["domain"] for each in result["pruning"]["losses"]]
    assert domains[:4] == ["held-out text.txt", "prose", "code", "Chinese"]
    assert "on Chinese" in done.stderr


@pytest.mark.parametrize("case", only_first(1, ["granite experts", "4.5", "5.3-flash"]))
def test_the_loss_is_that_of_the_written_file_on_unseen_text(family, case, runs, one_domain):
    whole = family(case).path
    result = quantize(whole, prune_experts=4, **QUICK)
    calibrated, held_out = runs[0], runs[-1]
    p, q = (
        torch.tensor(judges.logits(each, held_out, n_ctx=512)[256:-1]).log_softmax(1)
        for each in (whole, result.files[0].path)
    )
    (found,) = result.pruning.losses
    assert held_out != calibrated
    assert found.kl_divergence == pytest.approx((p.exp() * (p - q)).sum(1).mean().item(), rel=0.05)


def test_one_run_gives_the_scores_and_the_imatrix_for_every_number(family, runs, one_domain):
    source, options = family("4.5").source, QUICK | {"outtype": "q4_0", "work_dir": "work"}
    first = convert(source, prune_experts=2, save_recipe="kept/recipe.toml", **options)
    calibrated, held_out = runs[:2]
    assert runs == [calibrated, held_out, held_out]  # the whole model's, and the pruned one's
    convert(source, prune_experts=3, **options)
    assert runs[3:] == [held_out]
    again = convert(source, "again.gguf", prune_experts=2, **options)
    repeated = convert(source, "repeated.gguf", prune_experts=2, recipe="kept/recipe.toml")
    assert len(runs) == 4 and repeated.pruning == first.pruning
    assert len({each.files[0].path.read_bytes() for each in (first, again, repeated)}) == 1
    for wrong, error in [(None, MismatchError), (3, OptionError)]:
        with pytest.raises(error, match="Give --prune-experts 2"):
            convert(source, "wrong.gguf", prune_experts=wrong, recipe="kept/recipe.toml")


@exhaustive
def test_a_recipe_prunes_a_streamed_checkpoint(family, monkeypatch, tmp_path, one_domain):
    source, options = family("4.5").source, {"prune_experts": 3}
    first = convert(source, outtype="q4_0", save_recipe="r.toml", **options, **QUICK)
    with as_the_hub(monkeypatch, tmp_path / "hf") as hub:
        hub.repositories["zai/model"] = {"main": source}
        streamed = convert("zai/model", recipe="r.toml", stream=True, **options)
    assert not [*(tmp_path / "hf").rglob("*.safetensors")]
    ours, theirs = (published.tensor_bytes(each.files[0].path) for each in (first, streamed))
    assert ours == theirs and streamed.files[0].path != first.files[0].path


@pytest.mark.parametrize("write", only_first(1, [importance.write_gguf, importance.write_legacy]))
def test_a_given_imatrix_is_sliced(family, write, one_domain):
    whole = family("4.5").path
    sums = importance.random_sums({n: t.data.shape for n, t in judges.tensors(whole).items()})
    options = {"outtype": "q4_0", "imatrix": write(Path("given"), sums)}
    pruned = quantize(whole, "pruned.gguf", prune_experts=3, **options, **QUICK)
    unpruned = judges.tensors(quantize(whole, "unpruned.gguf", **options).files[0].path)
    without = judges.tensors(quantize(whole, "without.gguf", outtype="q4_0").files[0].path)
    for layer, kept in pruned.pruning.kept.items():
        name = f"blk.{layer}.ffn_up_exps.weight"
        found = judges.tensors(pruned.files[0].path)[name].data
        assert np.array_equal(found, unpruned[name].data[list(kept)])
        assert not np.array_equal(found, without[name].data[list(kept)])


@exhaustive
def test_a_killed_run_goes_on_and_a_damaged_score_is_made_again(family, monkeypatch, runs):
    whole, options = family("4.5").path, QUICK | {"calibration_chunks": 6, "prune_experts": 2}
    expected = quantize(whole, "first.gguf", **options).files[0].path.read_bytes()
    add, calls = scoring._add_outputs, count()

    def failing(*arguments):
        if next(calls) == 2:  # in the second chunk
            raise KeyboardInterrupt
        add(*arguments)

    monkeypatch.setattr(scoring, "_add_outputs", failing)
    with pytest.raises(KeyboardInterrupt):
        quantize(whole, "second.gguf", work_dir="work", **options)
    runs.clear()
    assert (
        quantize(whole, "second.gguf", work_dir="work", **options).files[0].path.read_bytes()
        == expected
    )
    assert next(calls) == 2 * (2 + 2)  # two layers, in two chunks before the end and two after
    scores = next(Path("work").glob("*/expert-scores-*.gguf"))
    scores.write_bytes(scores.read_bytes()[:-64] + bytes(range(64)))
    assert (
        quantize(whole, "third.gguf", work_dir="work", **options).files[0].path.read_bytes()
        == expected
    )


@exhaustive
def test_a_file_that_is_pruned_twice_still_matches_its_checkpoint(family, one_domain, reporter):
    whole = family("4.5")
    once = quantize(whole.path, prune_experts=2, **QUICK).files[0].path
    path = quantize(once, prune_experts=2, reporter=reporter, **QUICK).files[0].path
    assert "from its source, which was pruned already" in " ".join(reporter.notices)
    pruning = read_pruning(open_whole_model(path).metadata)
    assert (pruning.original_experts, pruning.experts, path.name.count("pruned")) == (8, 4, 1)
    with masked(pruning.kept):
        expected = reference.logits(whole.model, reference.tokens())
    assert judges.error(judges.logits(path, reference.tokens()), expected) < 1e-4
    steps = {
        step.name: step.status for step in verify(path, source=whole.source, logits=True).steps
    }
    assert steps["weights"] == steps["transformers"] == "passed"


@exhaustive
def test_experts_on_the_disk_give_the_same_scores_and_loss(family, take_memory, reporter):
    whole, options = family("4.5").path, QUICK | {"prune_experts": 3}
    expected = quantize(whole, "first.gguf", work_dir="first", **options).pruning
    take_memory()
    found = quantize(whole, "second.gguf", work_dir="second", reporter=reporter, **options).pruning
    assert any("stay on the disk" in notice for notice in reporter.notices)
    assert found == expected


@exhaustive
def test_scoring_does_not_change_the_imatrix(family, short_search, one_domain):
    whole = family("4.5").path
    quantize(whole, "pruned.gguf", prune_experts=2, work_dir="scored", **QUICK)
    quantize(whole, "whole.gguf", target_bpw=7, work_dir="plain", **QUICK)
    ours, plain = (next(Path(each).glob("*/imatrix-*.gguf")) for each in ("scored", "plain"))
    assert ours.read_bytes() == plain.read_bytes()


@exhaustive
def test_a_pruned_model_finds_its_projector(seer, one_domain):
    result = convert(seer("4.5v").source, prune_experts=2, mmproj=True, **QUICK)
    with Chat(result.files[0].path, context=256, threads=1) as chat:
        assert chat.sees


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("glm4", {"prune_experts": 1}),
        ("4.5", {"prune_experts": 6}),
        ("4.5", {"prune_experts": -1}),
        ("4.5", {"prune_experts": "half"}),
        ("4.5", {"prune_experts": 2, "vocab_only": True}),
        ("4.5", {"prune_experts": 2, "part": "1/2", "split_max_tensors": 9}),
        ("4.5", {"prune_experts": "auto", "outtype": "q4_0"}),
        ("4.5", {"prune_experts": "auto", "target_bpw": 6, "measure": False}),
        ("4.5", {"prune_experts": "auto", "target_bpw": [6, 7]}),
        ("4.5", {"prune_experts": "auto", "target_size": "20K"}),
        ("4.5 groups", {"prune_experts": 4}),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_runs(family, case, options, runs):
    with pytest.raises(OptionError):
        convert(family(case).source, **options)
    assert not runs and not [*Path().glob("*.gguf")]


def test_removing_no_expert_is_nothing_to_do():
    with pytest.raises(OptionError, match="0 removes nothing"):
        quantize("unread.gguf", prune_experts=0)


def test_groups_must_stay_equal(tmp_path):
    reference.saved(tmp_path / "model", "4.5 groups", n_routed_experts=16)
    with pytest.raises(OptionError):
        convert(tmp_path / "model", prune_experts=6, dry_run=True)
    (file,) = convert(tmp_path / "model", prune_experts=8, dry_run=True).files
    assert {each.shape[0] for each in file.tensors if "_exps" in each.name} == {8}


def test_a_router_of_another_shape_is_refused(family):
    def shortened(name, data):
        return data[:7] if "exp_probs_b" in name else data

    with pytest.raises(UnsupportedError):
        quantize(
            published.copy(family("4.5").path, Path("odd.gguf"), (), shortened), prune_experts=2
        )


@pytest.mark.parametrize(
    ("name", "outtype", "text", "expected"),
    [
        (
            "GLM-4.5-Air-128x9.4B-Q4_K_M",
            "Q4_K_M",
            "code.txt",
            "GLM-4.5-Air-6x1B-pruned-code-Q4_K_M",
        ),
        (
            "Qwen3-30B-A3B-14GB-Q3_K_M",
            "14GB-Q3_K_M",
            None,
            "Qwen3-6x1B-A3B-pruned-general-14GB-Q3_K_M",
        ),
        ("M-9B-14GB-Q3_K_M", "COPY", None, "M-6x1B-pruned-general-Q3_K_M"),
        ("model.q8_0", "COPY", "wiki.train.raw", "model-6x1B-pruned-wiki-q8_0"),
        (
            "M-32K-7x160K-pruned-code-BF16",
            "BF16",
            "imatrix_f16.txt",
            "M-32K-6x1B-pruned-custom-BF16",
        ),
        ("M-IQ2_M", "IQ2_M", "smtp-中文 logs.jsonl", "M-6x1B-pruned-logs-IQ2_M"),
    ],
)
def test_a_name_has_the_size_and_the_text_and_ends_in_its_type(name, outtype, text, expected):
    found = pruned_name(f"{name}.gguf", outtype, "6x1B", label_of_text(text))
    assert found == f"{expected}.gguf"
    assert choose_gguf([found, "other-F32.gguf"], expected.rpartition("-")[2], "o/r") == [found]


@pytest.mark.parametrize(
    ("idle", "gptq"), sampled([(4, False), (0, False), (4, True)], lambda *case: case == (4, False))
)
def test_auto_prunes_only_if_that_beats_fewer_bits(tmp_path, idle, gptq, short_search, one_domain):
    """Idle experts are never chosen, so their bytes are better spent on the others."""
    model = reference.random_model("4.5", moe_intermediate_size=256, num_hidden_layers=2)
    model.model.layers[1].mlp.gate.e_score_correction_bias.zero_()[:idle] = -3
    model.get_input_embeddings().weight.data *= 10  # so that tokens go to different experts
    model.save_pretrained(tmp_path / "model")
    source, options = reference.tiny_vocab.write(tmp_path / "model"), QUICK | {"gptq": gptq}
    size = convert(source, outtype="q8_0", dry_run=True).files[0].size * 3 // 4
    result = convert(source, target_size=size, prune_experts="auto", **options)
    (file,), tried = result.files, {each.removed: each for each in result.pruning_candidates}
    assert file.path.stat().st_size <= size and 0 in tried and len(tried) <= auto.MOST_TRIALS
    assert ("pruned" in file.path.name) == bool(result.pruning) == bool(idle)
    assert (tried[0].expected < 0.9 * tried[0].quantised) == gptq
    if idle:
        assert set(range(idle, 8)) <= set(result.pruning.kept[1])
        unpruned = convert(source, "unpruned.gguf", target_size=size, **options).files[0].path
        whole = convert(source, "whole.gguf").files[0].path
        p, ours, theirs = (
            torch.tensor(judges.logits(each, reference.tokens())).log_softmax(1)
            for each in (whole, file.path, unpruned)
        )
        assert (p.exp() * (p - ours)).sum() < 0.8 * (p.exp() * (p - theirs)).sum()


@exhaustive
def test_auto_with_best_keeps_the_size_of_the_whole_models_type(tmp_path, short_search, one_domain):
    sizes = WIDE | {"moe_intermediate_size": 256, "num_hidden_layers": 2}
    model = reference.random_model("4.5", **sizes)
    model.model.layers[1].mlp.gate.e_score_correction_bias.zero_()[:4] = -3
    model.save_pretrained(tmp_path / "model")
    source, options = reference.tiny_vocab.write(tmp_path / "model"), QUICK | {"best": True}
    (stock,) = convert(source, outtype="iq2_xs", dry_run=True, **QUICK).files
    result = convert(source, outtype="iq2_xs", prune_experts="auto", **options)
    (file,) = result.files
    assert result.pruning.removed >= 4 and file.path.name.endswith("-pruned-text-IQ2_XS.gguf")
    assert file.gptq and file.path.stat().st_size == pytest.approx(stock.size, rel=0.03)
