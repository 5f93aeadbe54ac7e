"""What a search and --gptq keep: never another model's, never damaged, and never the user's."""

import hashlib
import os
import shutil
import warnings
from pathlib import Path

import pytest

from glmtool.convert import convert, quantize
from glmtool.convert.optimize import calibration
from glmtool.convert.optimize.gptq import sweep
from glmtool.convert.optimize.search.probing import Prober
from glmtool.release import imatrix
from glmtool.report import BusyError, DamagedError
from glmtool.storage.disk import work
from glmtool.storage.gguf.header import encode_header
from tests.support import synthetic
from tests.support.files import with_other_weights

QUICK = {"calibrate": "text.txt", "calibration_chunks": 2, "threads": 1, "force": True}
SEARCH, GPTQ = QUICK | {"target_bpw": 6}, QUICK | {"outtype": "q4_1", "gptq": True}
pytestmark = pytest.mark.usefixtures("short_search")


@pytest.fixture
def probes(monkeypatch):
    seen, divergence = [], Prober.divergences
    monkeypatch.setattr(Prober, "divergences", lambda *it: (seen.append(it), divergence(*it))[1])
    return seen


def result(source, work, options, verb=convert):
    (file,) = verb(source, "out.gguf", work_dir=work, **options).files
    return file.path.read_bytes(), file.search


def at_the_last_layer(monkeypatch, action, source):
    """Run --gptq in `work`, and stop it after `action`."""
    round_stage = sweep.round_stage

    def stopping(tensors, *others):
        if "blk.1.ffn_down.weight" in tensors:
            patch.undo()
            action()
            raise KeyboardInterrupt
        return round_stage(tensors, *others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweep, "round_stage", stopping)
        result(source, "work", GPTQ)


def leave_work(monkeypatch, source, options):
    if options is GPTQ:
        at_the_last_layer(monkeypatch, lambda: None, source)
    else:
        result(source, "work", options)


def zero_the_end(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[: status.st_size // 2].ljust(status.st_size, b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("options", [SEARCH, GPTQ], ids=["search", "gptq"])
def test_a_checkpoint_of_the_same_size_and_time_is_noticed(checkpoint, monkeypatch, options):
    leave_work(monkeypatch, checkpoint, options)
    with_other_weights(checkpoint / "model.safetensors")
    assert result(checkpoint, "work", options) == result(checkpoint, "fresh", options)


@pytest.mark.parametrize(
    ("options", "patterns"),
    [
        (SEARCH, ["measurements.json imatrix-* *.logits"]),
        (GPTQ, ["3.tensor", "state.npz"]),
    ],
    ids=["search", "gptq"],
)
def test_damaged_files_are_made_again(checkpoint, monkeypatch, options, patterns):
    expected = result(checkpoint, "fresh", options)
    for pattern in patterns:
        leave_work(monkeypatch, checkpoint, options)
        for each in pattern.split():
            zero_the_end(next(Path("work").rglob(each)))
        assert result(checkpoint, "work", options) == expected
    assert len(list(Path("work").iterdir())) == (options is SEARCH)


@pytest.mark.parametrize(
    "changes", [({"exclude_weights": ["ffn"]}, {}), ({"prune_layers": "0"}, {"prune_layers": "1"})]
)
def test_other_changes_to_a_gguf_are_measured_again(checkpoint, changes):
    whole = convert(checkpoint).files[0].path
    matrix = imatrix(whole, "matrix.gguf", text="text.txt", chunks=2, threads=1).path
    given = {} if changes[1] else {"imatrix": matrix, "calibrate": None}
    first, second = (SEARCH | given | each for each in changes)
    result(whole, "work", first, quantize)
    assert result(whole, "work", second, quantize) == result(whole, "fresh", second, quantize)


@pytest.mark.parametrize("options", [SEARCH, GPTQ], ids=["search", "gptq"])
def test_a_users_files_and_links_are_left_alone(checkpoint, monkeypatch, options):
    expected = result(checkpoint, "fresh", options)
    leave_work(monkeypatch, checkpoint, options)
    ours = sorted(path for path in Path("work").rglob("*") if path.is_file())
    (scratch := ours[0].with_name("scratch")).mkdir(exist_ok=True)
    paths = [*ours, scratch / "trial.gguf", ours[-1].with_name("notes.txt")]
    for index, path in enumerate(paths):
        path.unlink(missing_ok=True)
        if index % 2:
            path.symlink_to(Path(f"{index}.txt").absolute())
        path.write_text("Mine")
    for _ in range(2):
        assert result(checkpoint, "work", options) == expected
    found = [(path.read_text(), path.is_symlink()) for path in paths]
    assert found == [("Mine", index % 2) for index in range(len(paths))]


def test_a_run_that_rounds_holds_its_folder(checkpoint, monkeypatch, reporter):
    def meddle():
        with pytest.raises(BusyError):
            result(checkpoint, "work", GPTQ | {"reporter": reporter})
        with pytest.raises(BusyError):
            work.remove_work_folder(*Path("work").iterdir())
        result(checkpoint, "work", GPTQ | {"outtype": "q5_0"})

    monkeypatch.setattr(work, "_PATIENCE", 0)
    at_the_last_layer(monkeypatch, meddle, checkpoint)
    assert any(f"work/{checkpoint.name}".lower() in each.lower() for each in reporter.notices)


def as_an_earlier_glmtool_left_it(monkeypatch, source, options):
    """The folder has the name that the first release gave it, and no ledger."""
    seen, opened = [], calibration.open_workspace
    monkeypatch.setattr(
        calibration, "open_workspace", lambda *it: (seen.append(it), opened(*it))[1]
    )
    expected, (content, text, *_) = result(source, "work", options), seen[0]
    model = encode_header(content.metadata, []), content.fingerprint, list(content.tensors), 1
    key = hashlib.sha256(repr((*model, text.key, None)).encode()).hexdigest()[:12]
    name = Path(content.file_name(key)).stem
    (folder,) = Path("work").iterdir()
    (folder / ".glmtool-ledger").unlink()
    folder.rename(folder.with_name(name))
    return expected


def test_earlier_measurements_are_checked_and_then_used(checkpoint, monkeypatch, probes):
    expected = as_an_earlier_glmtool_left_it(monkeypatch, checkpoint, SEARCH)
    shutil.copytree("work", "other")
    probes.clear()
    assert result(checkpoint, "work", SEARCH) == expected and len(probes) == 1
    with_other_weights(checkpoint / "model.safetensors")
    assert result(checkpoint, "other", SEARCH) == result(checkpoint, "fresh", SEARCH)


@pytest.mark.parametrize("options", [SEARCH, GPTQ], ids=["search", "gptq"])
@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("layers.0.post_attention_layernorm", 1e20),
        ("layers.1.post_attention_layernorm", 1e12),
        ("layers.1.input_layernorm", 1e37),
        ("norm", 1e37),
    ],
)
def test_activations_that_overflow_are_refused(tmp_path, options, name, factor):
    tensors = synthetic.random_tensors(synthetic.SMALL)
    tensors[f"model.{name}.weight"] *= factor
    with warnings.catch_warnings(), pytest.raises(DamagedError):
        warnings.simplefilter("error", RuntimeWarning)
        result(synthetic.checkpoint(tmp_path / "model", tensors), "work", options)
    assert not Path("out.gguf").exists()
