"""Work folders: what is ours in them, and what `rm` reclaims."""

import pytest

from glmtool.report import BusyError
from glmtool.storage.disk import work as working
from glmtool.storage.disk.output import write_bytes
from glmtool.storage.disk.work import (
    remove_work_folder,
    scratch_file,
    search_folder,
    work_folder,
    work_folders,
)
from tests.support.files import abandoned_name

WITHOUT_LEDGER = {
    "measurements.json": b'{"version":1,"own_text":[]}',
    "held-out.logits": b"_logits_...",
    "imatrix-0123456789ab.gguf": b"GGUF...",
    ".imatrix-0123456789ab.gguf.resume": b"GGUF...",
    "scratch/working-copy.gguf": b"GGUF...",
    "scratch/trial.gguf.partial": b"\0\0",
    "rounded-1-0123456789ab/7.tensor": b"...",
    "rounded-1-0123456789ab/state.npz": b"PK...",
}


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_all_that_a_kill_leaves_is_listed_and_removed_unless_it_is_in_use():
    with work_folder(search_folder() / "new", ["a"]) as work:
        write_bytes(work.folder / "a", b"ours", False, ledger=work)
        with pytest.raises(BusyError):
            remove_work_folder(work.folder)
    fill(work.folder, {abandoned_name("b"): b"half", work.scratch("copy.gguf").name: b"GGUF"})
    fill(old := search_folder() / "old", WITHOUT_LEDGER)
    assert work_folders() == [work.folder, old]
    for folder in work_folders():
        remove_work_folder(folder)
    assert not names_in(search_folder())


def test_removing_keeps_the_users_files_and_follows_no_link(tmp_path):
    fill(elsewhere := tmp_path / "elsewhere", WITHOUT_LEDGER)
    mine = {"notes.txt": b"Mine", "measurements.json": b"Mine", "scratch/trial.gguf": b"Mine"}
    fill(folder := search_folder() / "model", mine | {"held-out.logits": b"_logits_"})
    links = ["imatrix-0123456789ab.gguf", "rounded-1-0123456789ab"]
    for name in links:
        (folder / name).symlink_to(elsewhere / name)
    (search_folder() / "link").symlink_to(elsewhere)
    before = names_in(elsewhere)
    assert work_folders() == [folder]
    for each in (folder, search_folder() / "link"):
        remove_work_folder(each)
    assert names_in(folder) == sorted([*mine, *links, "scratch"]) and names_in(elsewhere) == before


def test_work_moves_aside_for_a_file_of_the_users(tmp_path):
    with work_folder(tmp_path / "w", "ab") as work:
        for name in "ab":
            write_bytes(work.folder / name, b"ours", False, ledger=work)
    (tmp_path / "w/b").write_text("Now mine")
    (tmp_path / "w-2").symlink_to(tmp_path)
    for _ in range(2):
        with work_folder(tmp_path / "w", "ab") as work:
            assert work.folder.name == "w-3" and work.is_intact(work.folder / "a")
    assert names_in(tmp_path / "w") == ["b"] and (tmp_path / "w/b").read_text() == "Now mine"


def test_a_second_run_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(working, "_PATIENCE", 0)
    with work_folder(tmp_path / "w", []), pytest.raises(BusyError), work_folder(tmp_path / "w", []):
        pass


def test_a_scratch_file_that_a_kill_left_goes_with_the_next_use():
    with scratch_file("a.logits") as killed:
        pass
    fill(killed.parent, {killed.name: b"large"})
    with scratch_file("a.logits") as first:
        first.write_bytes(b"large")
        with scratch_file("a.logits") as second:
            assert first.exists() and {*work_folders()} == {first.parent, second.parent}
    assert not work_folders()
