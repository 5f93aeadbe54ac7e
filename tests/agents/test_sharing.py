"""The files of the servers that `launch` starts."""

import os

import pytest

from glmtool.agents.sharing import log_path, one_at_a_time, remove_old_logs
from glmtool.library.servers import ServerRecord, recorded, servers_folder
from glmtool.report import DiskError


def test_only_the_old_log_of_a_server_that_has_ended_is_removed():
    with recorded(server := ServerRecord(url="", files=[])):
        old, new, mine = (servers_folder() / f"server-{each}.log" for each in (1, 2, "mine"))
        for log in (log_path(server), old, mine):
            log.touch()
            os.utime(log, (0, 0))
        new.touch()
        remove_old_logs()
    assert set(servers_folder().iterdir()) == {log_path(server), new, mine}


def test_a_file_in_the_place_of_the_state_folder_is_named(tmp_path, monkeypatch, reporter):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "glmtool").touch()
    with pytest.raises(DiskError, match="XDG_STATE_HOME"), one_at_a_time("", "", reporter):
        pass
