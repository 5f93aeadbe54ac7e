import fcntl
import os
import shutil

import pytest

from glmtool.report import BusyError, ExistsError, GlmtoolError, NoRoomError, OptionError
from glmtool.storage.disk.output import whole_file
from glmtool.storage.disk.room import require_room
from tests.support.files import abandoned_name


def test_the_file_appears_only_when_it_is_whole(tmp_path):
    path = tmp_path / "new" / "folder" / "a.gguf"
    with whole_file(path, 6, force=False) as output:
        output.write(4, b"ef")
        output.write(0, b"ab")
        assert not path.exists()
    assert path.read_bytes() == b"ab\0\0ef"
    assert os.listdir(path.parent) == ["a.gguf"]  # noqa: PTH208


@pytest.mark.parametrize("failure", [KeyboardInterrupt, SystemExit, GlmtoolError])
def test_a_failure_keeps_the_old_file_and_nothing_else(tmp_path, failure):
    path = tmp_path / "a.gguf"
    path.write_bytes(b"old")
    with pytest.raises(failure), whole_file(path, 3, force=True) as output:
        output.write(0, b"new")
        raise failure
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "a.gguf"
    with pytest.raises(ExistsError), whole_file(path, 3, force=False):
        path.write_bytes(b"theirs")
    assert path.read_bytes() == b"theirs"


def test_what_a_killed_run_left_is_reclaimed(tmp_path):
    (tmp_path / abandoned_name("a.gguf")).write_bytes(b"stale bytes")
    with whole_file(tmp_path / "a.gguf", 2, force=False):
        pass
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"\0\0"]


def test_a_second_writer_is_refused_and_harms_nothing(tmp_path):
    path = tmp_path / "a.gguf"
    with whole_file(path, 2, force=True) as output:
        output.write(0, b"ok")
        with pytest.raises(BusyError), whole_file(path, 2, True):
            pass
    assert path.read_bytes() == b"ok"


def test_too_little_room_is_refused_with_both_numbers(tmp_path):
    size = 2 * shutil.disk_usage(tmp_path).total
    with (
        pytest.raises(NoRoomError, match=rf"{size:,} bytes.*\d bytes"),
        whole_file(tmp_path / "a.gguf", size, force=False),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_needs_on_one_disk_add_up(tmp_path):
    most = shutil.disk_usage(tmp_path).free * 2 // 3
    require_room("One", {tmp_path / "a": most})
    with pytest.raises(NoRoomError, match=f"{2 * most:,}"):
        require_room("Two", {tmp_path / "a": most, tmp_path / "b" / "c": most})


def test_a_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OptionError), whole_file(tmp_path / "pipe", 1, True):
        pass


def test_where_the_system_can_flush_the_drive_itself_it_is_asked_to(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)  # macOS's number
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    with whole_file(tmp_path / "a.gguf", 1, force=True):
        pass
    assert commands == [51]
