"""Files that earlier converters wrote, or other programs'. Unmodified llama.cpp judges them."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from glmtool.audit.rules import loading
from glmtool.chat import Chat, Sampling
from glmtool.cli.reporting import change_lines
from glmtool.convert import merge, quantize, split
from glmtool.engine import Generation
from glmtool.engine.profile import Profiler
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.model.stand_in import stand_in_for
from glmtool.native.libllama import CapturedLog
from glmtool.native.trial import try_projector
from glmtool.release import check, diff, edit, imatrix, inspect, repair, verify
from glmtool.report import LlamaError, OptionError, UnsupportedError
from tests.support import judges, others, published, reference, seeing
from tests.support.cases import only_first
from tests.support.clients import served

EARLY = {
    "glm5next": ("5.3-flash", others.of_unsloth),
    "glm4moelite": ("4.7-flash", others.of_ollama),
    "chatglm": ("glm4", others.of_pidack),
    "glm4moelite, unsplit": ("4.7-flash", others.of_first_ollama),
}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def early(family, tmp_path):
    """early(name): the sound twin, and the path of the file, alone in a folder."""

    def make(name, **splitting):
        case, write = EARLY[name]
        (folder := tmp_path / "models").mkdir(exist_ok=True)
        return family(case), write(family(case), folder / "early.gguf", **splitting)

    return make


@pytest.fixture
def chat_logits(monkeypatch):
    """chat_logits(path, messages): the logits that `chat` draws a reply's first token from."""
    seen, sample = [], Generation.sample

    def recording(generation, index):
        seen.append(generation.sampler.logits(index).copy())
        return sample(generation, index)

    def run(path, messages=HELLO, **options):
        with Chat(
            path, threads=1, gpu_layers=0, hardware=seeing.EXACT, context=512, **options
        ) as chat:
            chat.reply(messages, sampling=Sampling(temperature=0), max_tokens=1)
        return seen[-1]

    monkeypatch.setattr(Generation, "sample", recording)
    return run


def found(path, **options):
    return [(each.id, each.severity, each.repairable) for each in check(path, **options).findings]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", only_first(3, EARLY))
def test_a_repaired_file_has_its_twins_logits(early, name):
    twin, path = early(name)
    with pytest.raises(ValueError, match="Failed to load"):
        judges.logits(path, [0])
    assert found(path, source=twin.source) == [("spelling", "error", True)]
    assert repair(path, in_place=True).remaining == ()
    assert found(path) == found(twin.path)
    ours, theirs = (judges.logits(each, reference.tokens()) for each in (path, twin.path))
    assert judges.error(ours, theirs) <= (1e-5 if "unsplit" in name else 0)


@pytest.mark.parametrize(
    ("name", "shard_size"),
    only_first(1, [*zip(EARLY, [20, 0, 20, 0], strict=True), ("glm5next", 0)]),
)
def test_chat_runs_it_as_it_is(
    early, chat_logits, reporter, tmp_path, monkeypatch, name, shard_size
):
    twin, path = early(name, split_max_tensors=shard_size)
    before, scratch = contents(path.parent), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert judges.error(chat_logits(path, reporter=reporter), chat_logits(twin.path)) < 1e-5
    assert sum(str(path) in each and "repair" in each for each in reporter.notices) == 1
    assert contents(path.parent) == before and not contents(scratch)


@pytest.mark.exhaustive
def test_serve_runs_it_with_its_experts_on_the_disk(early, take_memory, reporter):
    twin, path = early("glm4moelite", split_max_tensors=20)
    asked, replies = {"prompt": [1, 2, 3], "max_tokens": 8, "temperature": 0}, []
    take_memory()
    for each in (path, twin.path):
        with served(each, reporter, context=256, gpu_layers=0) as client:
            replies.append(client.completions.create(model="m", **asked))
    assert replies[0].choices[0].text == replies[1].choices[0].text
    assert replies[0].timings["expert_bytes_read"] > 0


@pytest.mark.exhaustive
def test_gptq_rounds_it_as_it_does_its_twin(early, tmp_path):
    twin, path = early("glm4moelite")
    (text := tmp_path / "text.txt").write_text(TEXT)
    options = {"outtype": "q4_0", "gptq": True, "calibrate": text, "calibration_chunks": 3}
    files = [
        quantize(each, f"{each.stem}.gguf", **options).files[0].path for each in (path, twin.path)
    ]
    assert published.tensor_bytes(files[0]) == published.tensor_bytes(files[1])


def test_a_kill_while_it_loads_would_leave_no_file(seer, tmp_path, monkeypatch):
    made, named = seer("5.3-flash"), []
    path = others.of_unsloth(made, tmp_path / "early.gguf")
    projector = others.early_projector(made.projector, tmp_path / "mmproj-F16.gguf")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    enter = CapturedLog.__enter__  # llama.cpp reads each file inside one

    def watched(log):
        named.append([*scratch.iterdir()])
        return enter(log)

    monkeypatch.setattr(CapturedLog, "__enter__", watched)
    with stand_in_for(open_whole_model(path)) as stand_in:
        assert open_whole_model(stand_in).architecture == "glm5-next"
        Chat(path, mmproj=projector, threads=1, gpu_layers=0).close()
    assert named and not any(named)


def test_the_weights_are_mapped_from_the_file_itself(early):
    _, path = early("glm4moelite")
    with Chat(path, threads=1, gpu_layers=0):
        assert str(path) in Path("/proc/self/maps").read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["glm4moelite", "glm5next"])
def test_the_other_verbs_take_it(early, tmp_path, glmtool, name):
    twin, path = early(name, split_max_tensors=20)
    (text := tmp_path / "text.txt").write_text(TEXT)
    sums, quants, sizes = [], [], []
    for number, each in enumerate((path, twin.path)):
        imatrix(each, made := tmp_path / f"{number}.gguf", text=text, context=32, chunks=1)
        sums.append(published.tensor_bytes(made))
        quants.append(quantize(each, f"q{number}.gguf", outtype="q8_0").files[0].path)
        sizes.append(Profiler(512).of_model(open_whole_model(each)).footprint.dry_run)
    assert glmtool("fit", path).returncode == 0
    assert sums[0] == sums[1] and sizes[0] == sizes[1]
    assert np.array_equal(*(judges.logits(each, reference.tokens()) for each in quants))
    steps = {
        step.name: step.status for step in verify(path, source=twin.source, behaviour=False).steps
    }
    assert {steps[name] for name in ("loading", "weights", "logits")} == {"passed"}


@pytest.mark.exhaustive
def test_verbs_that_do_not_run_it_keep_its_spelling(early):
    _, path = early("glm5next")
    shards = split(path, "parts/", split_max_tensors=20)
    assert inspect(joined := merge(shards[0], "joined.gguf")).architecture == "glm5next"
    assert not diff(path, joined).differences


@pytest.mark.parametrize("prefix", ["glm4moelite", "deepseek2"])
def test_a_key_is_set_under_either_spelling(early, prefix):
    _, path = early("glm4moelite")
    key = f"{prefix}.context_length"
    edited = edit(path, "edited.gguf", values={key: 256}).written[0]
    copy = quantize(path, "copy.gguf", outtype="copy", override_kv=[f"{key}=int:256"]).files[0]
    for each in (repair(edited, "repaired.gguf").written[0], copy.path):
        lengths = {k: v for k, v in judges.metadata(each).items() if k.endswith(".context_length")}
        assert lengths == {"deepseek2.context_length": 256}


def test_an_edit_follows_keys_whose_names_are_swapped(early):
    _, path = early("glm4moelite")
    [change] = edit(path, dry_run=True, remove=["deepseek2.attention.key_length_mla"]).changes
    assert change.key == "glm4moelite.attention.key_length"


def test_an_edit_of_an_early_file_keeps_what_llama_cpp_infers(early):
    _, path = early("glm5next")
    edit(path, in_place=True, remove=["glm5-next.swiglu_clamp_shexp"])
    changes = edit(path, dry_run=True, remove=["glm5next.swiglu_clamp_exp"]).changes
    assert {each.key for each in changes if each.after} == {"glm5next.swiglu_clamp_shexp"}


def test_a_key_that_would_have_no_effect_is_refused(early):
    twin, path = early("glm4moelite")
    with pytest.raises(OptionError, match="head_count_kv"):
        edit(path, "a.gguf", values={"deepseek2.attention.head_count_kv": 2})
    with pytest.raises(OptionError) as raised:
        quantize(twin.path, outtype="copy", override_kv=["glm4moelite.context_length=int:256"])
    assert "deepseek2.context_length" in raised.value.remedy


@pytest.mark.parametrize(("name", "more"), [("glm5next", 1), ("glm4moelite", 11)])
def test_repair_tells_a_new_prefix_in_one_line(early, name, more):
    renamed, *rest = change_lines(repair(early(name)[1], dry_run=True).changes)
    assert renamed.startswith(f"{name}.* → ") and len(rest) == more


def test_an_error_names_the_file_and_not_its_stand_in(early, tmp_path):
    _, path = early("glm4moelite")
    broken = published.copy(path, tmp_path / "broken.gguf", {"{arch}.embedding_length": None})
    with pytest.raises(LlamaError) as raised:
        Chat(broken)
    assert str(broken) in raised.value.cause


@pytest.mark.parametrize("kind", only_first(1, ["glm5next", "glm4v"]))
def test_an_early_projector(seer, chat_logits, tmp_path, reporter, kind):
    made, asked = seer("5.3-flash"), [seeing.asking("Hello", seeing.noise(0))]
    (folder := tmp_path / "models").mkdir()
    path = others.of_unsloth(made, folder / made.path.name)
    projector = others.early_projector(made.projector, folder / "mmproj-F16.gguf", kind)
    before = contents(folder)
    assert np.array_equal(
        chat_logits(path, asked, reporter=reporter), chat_logits(made.path, asked)
    )
    assert contents(folder) == before and not reporter.warnings
    assert found(projector) == [("spelling", "error", True)]
    assert not diff(repair(projector, "fixed.gguf").written[0], made.projector).differences


def test_a_models_check_names_its_early_projector(seer, tmp_path):
    made = seer("5.3-flash")
    path = shutil.copy(made.path, tmp_path)
    projector = others.early_projector(made.projector, tmp_path / "mmproj-F16.gguf")
    assert ("projector-spelling", "warning", False) in found(path)
    remaining = repair(path, in_place=True, mmproj=projector).remaining
    [finding] = [each for each in remaining if each.severity == "error"]
    assert f"glmtool repair {projector} --in-place" in finding.fix
    repair(projector, in_place=True)
    assert found(path, mmproj=projector) == found(made.path)


@pytest.mark.parametrize(
    ("changes", "without"),
    only_first(
        1,
        [
            ({"clip.projector_type": "of-next-year"}, None),
            ({"clip.vision.attention.head_count": 3}, None),
            ({"clip.vision.image_max_pixels": None}, None),
            ({}, "mm.model.fc.weight"),
        ],
    ),
)
def test_check_fails_a_projector_that_chat_cannot_load(seer, tmp_path, reporter, changes, without):
    made, target = seer("5.3-flash"), tmp_path / "mmproj-F16.gguf"
    broken = published.copy(
        made.projector, target, changes, lambda n, d: None if n == without else d
    )
    assert found(broken) == [("projector-refused", "error", False)]
    assert ("projector-refused", "error", False) in found(made.path, mmproj=broken)
    with pytest.raises(LlamaError) as raised:
        Chat(made.path, mmproj=broken)
    assert str(broken) in raised.value.cause and str(made.path) not in raised.value.cause
    with Chat(shutil.copy(made.path, tmp_path), reporter=reporter):
        assert broken.name in reporter.warnings[0]


def test_check_fails_a_projector_that_only_llama_cpp_runs(seer, monkeypatch):
    tried = try_projector(projector := seer("5.3-flash").projector)
    monkeypatch.setattr(loading, "try_projector", lambda _: tried._replace(is_non_causal=True))
    assert found(projector) == [("projector-refused", "error", False)]


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        (others.as_architecture("glmocr"), {}),
        (others.as_architecture("glm5-next", {"attention.hc.mult": 4}), {}),
        (dict, {"blk.0.kda_a_log.weight": np.zeros(4, "f4")}),
    ],
)
def test_a_file_whose_tensors_differ_too_is_named_and_left_alone(family, tmp_path, keys, more):
    path = others.rebuilt(family("5.3-flash").path, tmp_path / "a.gguf", keys, lambda t: t | more)
    assert ("tensors-foreign", "error", False) in found(path)
    assert not repair(path, in_place=True).written
    with pytest.raises(UnsupportedError):
        Chat(path)
