"""A large download goes on from where it stopped, and its hash is checked."""

import hashlib
import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import huggingface_hub
import pytest
from huggingface_hub.utils import WeakFileLock

from glmtool.library.leftovers import leftovers
from glmtool.report import DamagedError, HubError, Quiet
from glmtool.storage.hub import download, repository
from glmtool.storage.hub.repository import HubRepository
from glmtool.storage.hub.stored import lock_of
from tests.support import hub as stand_in

REPO, FILE, SIZE = "me/large", "Q4/large.gguf", 20_000
DATA = random.Random(0).randbytes(SIZE)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(repository, "_LARGE", SIZE)
    monkeypatch.setattr(download, "PIECE", SIZE // 20)
    (tmp_path / "large" / FILE).parent.mkdir(parents=True)
    (tmp_path / "large" / FILE).write_bytes(DATA)
    with stand_in.as_the_hub(monkeypatch, tmp_path / "hf") as server:
        server.repositories[REPO] = {"main": tmp_path / "large"}
        server.etag = lambda data: hashlib.sha256(data).hexdigest()
        yield server


def opened(reporter=None):
    return HubRepository(REPO, None, reporter or Quiet())


class Killing(Quiet):
    """Ends its process without warning, once nine tenths are done."""

    @contextmanager
    def progress(self, _label, total):
        amounts = []

        def advance(amount):
            amounts.append(amount)
            if sum(amounts) >= 0.9 * total:
                os.kill(os.getpid(), signal.SIGKILL)

        yield advance


@pytest.fixture
def part(hub):
    """What a download that was killed at 90% leaves."""
    if not (child := os.fork()):
        try:
            opened(Killing()).path(FILE)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    ((path,),) = (each.files for each in leftovers())
    return path


def test_a_download_killed_at_nine_tenths_fetches_only_the_rest(hub, part):
    assert list(opened().room_to_fetch(FILE).values()) == [SIZE // 10]
    hub.ranges.clear()
    assert opened().path(FILE).read_bytes() == DATA and not hub.downloads
    assert set(itertools.chain(*hub.ranges)) == set(range(SIZE * 9 // 10, SIZE))
    assert not part.exists()
    found = huggingface_hub.hf_hub_download(REPO, FILE, local_files_only=True)
    assert found == str(opened().path(FILE))


def test_a_download_that_waits_for_another_says_so(hub, part, reporter):
    with ThreadPoolExecutor() as pool, WeakFileLock(lock_of(part)):
        waiting = pool.submit(opened(reporter).path, FILE)
        while not (reporter.notices or waiting.done()):
            time.sleep(0.01)
    assert waiting.result().read_bytes() == DATA
    assert [notice.split()[0] for notice in reporter.notices] == ["Waiting"]


def test_a_damaged_part_is_refused_and_the_next_download_is_whole(hub, part):
    part.write_bytes(b"x" + part.read_bytes()[1:])
    with pytest.raises(DamagedError):
        opened().path(FILE)
    assert not leftovers()
    assert opened().path(FILE).read_bytes() == DATA


def test_a_link_in_the_place_of_the_part_is_not_written_through(hub, part, tmp_path):
    part.rename(own := tmp_path / "mine")
    part.symlink_to(own)
    assert opened().path(FILE).read_bytes() == DATA and own.stat().st_size == SIZE * 9 // 10


def test_a_failure_of_the_hub_keeps_what_came(hub):
    hub.faults["range"] = itertools.chain([None] * 16, itertools.repeat(402))
    with pytest.raises(HubError):
        opened().path(FILE)
    assert 0 < sum(opened().room_to_fetch(FILE).values()) < SIZE


def test_two_at_once_fetch_it_once_and_a_damaged_file_is_renewed(hub):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda source: source.path(FILE), [opened(), opened()])
    assert first == second and sum(map(len, hub.ranges)) == SIZE
    first.write_bytes(bytes(SIZE))
    opened().renew_if_damaged(FILE)
    assert first.read_bytes() == DATA


def test_a_server_that_ignores_ranges_sends_the_whole_file_and_its_hash_is_checked(hub):
    class Ignoring(hub.RequestHandlerClass):
        def _send_file(self, *arguments):
            del self.headers["Range"]
            return super()._send_file(*arguments)

    hub.RequestHandlerClass, right, hub.etag = Ignoring, hub.etag, lambda _: "0" * 64
    with pytest.raises(DamagedError):
        opened().path(FILE)
    hub.etag = right
    assert opened().path(FILE).read_bytes() == DATA
