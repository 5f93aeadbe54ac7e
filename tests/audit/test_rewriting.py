"""A split model that `edit` or `repair` writes is all old, all new, or plainly unfinished."""

import os
import shutil
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from glmtool.convert import convert, split
from glmtool.release import check, edit
from glmtool.report import (
    NoRoomError,
)
from tests.support import published, synthetic
from tests.support.cases import sampled

NAME = {"general.name": "New"}


@pytest.fixture
def shards(tiny):
    return split(tiny.path, "in/m.gguf", split_max_tensors=7)


def no_links(*_):
    raise OSError("another disk")


@pytest.mark.parametrize(
    ("done", "has_older", "can_link"),
    sampled(product(range(3), [True, False], [True, False]), lambda *case: sum(case) % 2),
)
def test_an_interrupted_set_is_rejected_and_the_same_command_finishes_it(
    shards, tmp_path, monkeypatch, done, has_older, can_link
):
    if has_older:
        tensors = {name: -values for name, values in synthetic.random_tensors().items()}
        older = synthetic.checkpoint(tmp_path / "older", tensors)
        convert(older, "out/m.gguf", split_max_tensors=7)
    link, links = Path.hardlink_to if can_link else no_links, iter(range(done))
    monkeypatch.setattr(Path, "hardlink_to", lambda *paths: (next(links), link(*paths)))
    with pytest.raises(StopIteration):
        edit(shards[0], "out/", values=NAME, force=has_older)
    assert not any(check(path).passes() for path in Path("out").glob("*.gguf"))
    monkeypatch.setattr(Path, "hardlink_to", link)
    written = edit(shards[0], "out/", values=NAME, force=has_older).written
    assert check(written[0]).passes()
    assert published.tensor_bytes(*written) == published.tensor_bytes(*shards)


def test_shards_that_must_be_copied_add_up_before_any_is_written(shards, monkeypatch):
    monkeypatch.setattr("glmtool.audit.rewriting._is_same_disk", lambda *_: False)
    room = max(path.stat().st_size for path in shards) + 100
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=room))
    with pytest.raises(NoRoomError):
        edit(shards[0], "out/", values=NAME)
    assert not Path("out").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_in_place_as_root_keeps_the_owner_and_the_mode(tiny):
    path = Path(shutil.copy(tiny.path, "theirs.gguf"))
    os.chown(path, 1234, 5678)
    path.chmod(0o440)
    edit(path, in_place=True, values=NAME)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o440)
