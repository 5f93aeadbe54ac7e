"""The rule for every write and delete: only what we wrote, and only while it is unchanged."""

import errno
import fcntl
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from glmtool.convert import convert
from glmtool.report import (
    BusyError,
    ChangedError,
    DiskError,
    ExistsError,
    OptionError,
)
from glmtool.storage.disk.lock import locked_folder
from glmtool.storage.disk.output import whole_file, write_text
from glmtool.storage.disk.ownership import Ledger
from tests.support import synthetic
from tests.support.files import with_other_weights


@pytest.fixture
def no_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.mark.parametrize("size", [10, 1 << 25])
def test_a_new_file_is_on_the_disk_before_it_has_its_name(monkeypatch, size):
    path, named_when_synced = Path("a.gguf"), []
    monkeypatch.setattr(os, "fsync", lambda _: named_when_synced.append(path.exists()))
    with whole_file(path, size, False):
        pass
    assert named_when_synced and not any(named_when_synced)


def test_a_large_file_is_written_back_meanwhile_and_a_failure_there_counts(monkeypatch):
    has_failed = threading.Event()

    def fail_once(_):
        if not has_failed.is_set():
            has_failed.set()
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(DiskError), whole_file(Path("a"), 1 << 25, False):
        assert has_failed.wait(30)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("private", [True, False])
def test_a_private_file_is_private_from_creation(private):
    if not private:  # or it replaces one that is
        Path("a").touch(0o600)
    with whole_file(Path("a"), 1, True, private=private):
        assert {stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()} == {0o600}


def test_saving_to_a_link_keeps_the_link():
    Path("real").write_text("old")
    Path("link").symlink_to("real")
    Path("dangling").symlink_to("absent")
    for link in map(Path, ("link", "dangling")):
        with pytest.raises(ExistsError):
            write_text(link, "new", False)
        write_text(link, "new", True)
        assert link.is_symlink() and link.read_text() == "new"


def test_without_flock_a_second_writer_is_still_refused(no_flock):
    with whole_file(Path("a"), 2, False) as output:
        output.write(0, b"ok")
        with pytest.raises(BusyError), whole_file(Path("a"), 2, False):
            pass
    with locked_folder(Path("b")), pytest.raises(BusyError), locked_folder(Path("b")):
        pass
    assert Path("a").read_bytes() == b"ok" and not list(Path("b").iterdir())


def test_without_flock_what_a_killed_writer_left_is_reclaimed(no_flock):
    program = (
        "import os, pathlib; from glmtool.storage.disk.output import whole_file\n"
        "with whole_file(pathlib.Path('a'), 2, False): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(list(Path().iterdir())) == 1
    write_text(Path("a"), "new", False)
    assert list(Path().iterdir()) == [Path("a")]


def test_writers_that_start_together_never_mix():
    def write(byte):
        try:
            with whole_file(Path("a"), 1000, True) as output:
                for offset in range(1000):
                    output.write(offset, byte)
        except BusyError:
            return False
        return len(set(Path("a").read_bytes())) == 1 or "mixed"

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write, [b"x", b"y"] * 20)) - {False} == {True}


def test_a_ledger_owns_a_file_until_it_changes(tmp_path):
    path, text = tmp_path / "one" / "a", "x" * (3 << 20)
    write_text(path, text, False, ledger=Ledger(path.parent))
    copy = shutil.copytree(path.parent, tmp_path / "copy", copy_function=shutil.copy)
    assert Ledger(copy).owns(copy / "a")
    with path.open("r+b") as file:
        file.seek(5000)  # between two pieces of the sample
        file.write(b"y")
    assert not Ledger(path.parent).remove(path)
    with pytest.raises(ExistsError):
        write_text(path, "new", False, ledger=Ledger(path.parent))
    write_text(copy / "a", "new", False, ledger=Ledger(copy))
    assert Ledger(copy).remove(copy / "a")


def test_a_ledger_survives_a_line_that_was_cut_short(tmp_path):
    write_text(tmp_path / "a", "a", False, ledger=(ledger := Ledger(tmp_path)))
    ledger.path.write_text(ledger.path.read_text() + '\n{"name": "b", "si')
    write_text(tmp_path / "c", "c", False, ledger=Ledger(tmp_path))
    assert [path.name for path in Ledger(tmp_path).paths] == ["a", "c"]


def test_a_modelfile_is_replaced_only_while_it_is_ours(checkpoint):
    convert(checkpoint, "a.gguf", modelfile=True, resume=True)
    convert(checkpoint, "b.gguf", modelfile=True, resume=True)
    assert "b.gguf" in Path("Modelfile").read_text()
    Path("Modelfile").write_text("FROM mine")
    with pytest.raises(ExistsError):
        convert(checkpoint, "c.gguf", modelfile=True, resume=True)
    assert Path("Modelfile").read_text() == "FROM mine" and not Path("c.gguf").exists()


def test_a_model_is_never_replaced_by_text(checkpoint, tiny):
    with pytest.raises(OptionError):
        convert(checkpoint, "Modelfile", modelfile=True, force=True)
    with pytest.raises(OptionError):
        convert(checkpoint, "a", outtype="q8_0", save_recipe="a", force=True)
    assert not Path("Modelfile").exists() and not Path("a").exists()
    with pytest.raises(OptionError):
        write_text(Path(shutil.copy(tiny.path, "other")), "text", True)


def test_resuming_notices_other_weights_of_the_same_size_and_time(checkpoint):
    shards = convert(checkpoint, "m.gguf", split_max_tensors=8).written
    shards[-1].unlink()
    with_other_weights(checkpoint / "model.safetensors")
    with pytest.raises(ChangedError):
        convert(checkpoint, "m.gguf", split_max_tensors=8)


def test_resuming_notices_a_damaged_shard(checkpoint):
    shard = convert(checkpoint, "m.gguf", split_max_tensors=8).written[1]
    sound = shard.read_bytes()
    shard.write_bytes(sound[:-64] + bytes(64))
    with pytest.raises(ChangedError):
        convert(checkpoint, "m.gguf", split_max_tensors=8)
    convert(checkpoint, "m.gguf", split_max_tensors=8, force=True)
    assert shard.read_bytes() == sound


def test_a_resume_record_of_version_1_goes_on(checkpoint, reporter):
    *kept, last = convert(checkpoint, "m.gguf", split_max_tensors=8).written
    heading = json.loads(Path(".m.resume").read_text().splitlines()[0])
    old = {key: heading[key] for key in ("the source", "the options")} | {
        "glmtool's version": "0.1.0"
    }
    Path(".m.resume").write_text(json.dumps({"version": 1, **old}))
    partial = last.rename(f"{last}.partial")
    for _ in range(2):
        convert(checkpoint, "m.gguf", split_max_tensors=8, reporter=reporter)
    assert last.exists() and not partial.exists()
    assert [f"Keeping {len(kept) + n} of" in reporter.notices[n] for n in (0, 1)] == [True, True]


def test_a_kept_file_that_would_now_differ_is_named(tmp_path, reporter):
    wide = synthetic.checkpoint(
        tmp_path / "wide", hidden_size=256, head_dim=64, intermediate_size=256
    )
    options = {"outtype": "iq3_s", "resume": True, "reporter": reporter}
    for _ in range(2):
        convert(wide, "m.gguf", **options)
    assert not reporter.warnings
    heading = json.loads(Path(".m.resume").read_text().splitlines()[0])
    Path(".m.resume").write_text(json.dumps(heading | {"version": 1}))
    convert(wide, "m.gguf", **options)
    assert ["m.gguf" in warning for warning in reporter.warnings] == [True]
