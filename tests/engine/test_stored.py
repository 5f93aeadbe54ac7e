"""Conversations on the disk. Whatever is there, the logits are a cold run's."""

import errno
import os
import shutil
from contextlib import closing, contextmanager

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware
from glmtool.engine import cache, stored
from glmtool.storage.disk import shelf as shelves
from glmtool.storage.disk.shelf import Shelf
from tests.conftest import Recorder
from tests.support import portable

from .test_cache import TEXT, assert_as_cold, bench, path  # noqa: F401


@contextmanager
def process(benches, folder, capacity=1 << 30, reporter=None, **options):
    """A new engine on the folder, which stores what it holds when it ends."""
    with closing(Shelf(folder, capacity, reporter or Recorder())) as shelf:
        fresh = benches(shelf=shelf, **options)
        fresh.shelf = shelf
        yield fresh
        fresh.engine.cache.save_all()


def entries(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file())


def test_a_turn_a_retry_and_a_fork_after_a_restart(bench, tmp_path):  # noqa: F811
    with process(bench, tmp_path) as first:
        sequence = first.run(TEXT[:700], snapshots={400, 692}).sequence
    for prompt, least in [
        (TEXT[:700], 692),
        ([*sequence, *TEXT[700:720]], len(sequence) - 1),
        ([*TEXT[:450], 300, 301], 400),
    ]:
        with process(bench, tmp_path, slots=2) as later:
            generation = later.run(prompt)
        assert generation.cached_tokens >= least
        assert_as_cold(bench, generation)


def test_an_evicted_conversation_comes_back_a_block_at_a_time(bench, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cache, "_LOADING_SECONDS", 0)
    monkeypatch.setattr(stored.StateStore, "seconds_to_load", lambda *_: 0)
    with process(bench, tmp_path, slots=2, parallel=2, size=1024) as shared:
        sequence = shared.run(TEXT[:700]).sequence
        for start in (700, 1100):
            shared.run(TEXT[start : start + 400])
        shared.shelf.close()
        other, again = shared.start([300] * 9, max_tokens=30), shared.start([*sequence, 1, 2])
        shared.finish()
    assert again.cached_tokens == len(sequence) - 1
    for generation in (other, again):
        assert_as_cold(bench, generation)


def test_a_slow_disk_is_left_alone(bench, tmp_path, monkeypatch):  # noqa: F811
    with process(bench, tmp_path) as first:
        first.run(TEXT[:300])
    monkeypatch.setattr(stored, "_USUAL_BYTES_PER_SECOND", 1)
    with process(bench, tmp_path) as later:
        later.run(TEXT[300:400])
        assert later.run(TEXT[:300]).cached_tokens == 0


def test_a_damaged_entry_is_a_miss(bench, tmp_path):  # noqa: F811
    random = np.random.default_rng(0)
    for trial in range(8):
        with process(bench, tmp_path) as later:
            generation = later.run(TEXT[:600])
        assert generation.cached_tokens < 590
        assert_as_cold(bench, generation)
        victim = max(entries(tmp_path), key=lambda each: each.stat().st_size)
        data = bytearray(victim.read_bytes())
        at = int(random.integers([8, 16, 60, len(data)][trial % 4]))
        data[at] ^= 1 << random.integers(8)
        victim.write_bytes(data[:at] if trial > 4 else data)


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "model").mkdir()
    return portable.converted(tmp_path / "model", "plain")


def cached_tokens(model, folder, text="x" * 600, **options):
    with Chat(model, cache_dir=folder, threads=1, **options) as chat:
        return chat.reply([{"role": "user", "content": text}], max_tokens=1).usage.cached_tokens


def test_other_weights_or_another_cache_type_are_a_miss(plain, tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    assert [cached_tokens(plain, folder) > 600 for _ in range(2)] == [False, True]
    ours = entries(folder)
    assert cached_tokens(plain, folder, hardware=Hardware(cache_type_k="f32")) == 0

    tuned, data = tmp_path / "tuned.gguf", np.fromfile(plain, np.uint8)
    data[-20_000::4] ^= 1
    data.tofile(tuned)
    shutil.copystat(plain, tuned)
    before = entries(folder)
    assert cached_tokens(tuned, folder) == 0
    for theirs in set(entries(folder)) - set(before):
        shutil.copyfile(max(ours, key=lambda each: each.stat().st_size), theirs)
    assert cached_tokens(tuned, folder) == 0

    monkeypatch.setattr(stored, "llama_version", lambda: "another")
    assert cached_tokens(plain, folder) == 0


def test_only_the_owner_can_read_and_a_turn_adds_only_its_own_blocks(plain, tmp_path):
    folder = tmp_path / "cache"
    cached_tokens(plain, folder)
    before = {each: each.stat().st_ino for each in entries(folder)}
    cached_tokens(plain, folder, "x" * 900)
    assert sum(each.stat().st_ino == before.get(each) for each in entries(folder)) >= 2
    assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.rglob("*")))


def test_the_least_recently_used_go_first_and_other_files_stay(plain, tmp_path):
    folder = tmp_path / "cache"
    cached_tokens(plain, folder, "a" * 600)
    size = int(2.5 * sum(each.stat().st_size for each in entries(folder)))
    left = entries(folder)[0].with_suffix(".killed.partial")
    for other in (left, folder / "notes.txt"):
        other.write_text("Mine")
        os.utime(other, (0, 0))
    for letter in "bac":
        cached_tokens(plain, folder, letter * 600, cache_size=size)
    assert sum(each.stat().st_size for each in entries(folder)) <= size
    assert (left.exists(), (folder / "notes.txt").exists()) == (False, True)
    assert cached_tokens(plain, folder, "a" * 600) > 600
    assert cached_tokens(plain, folder, "b" * 600) == 256


def test_a_full_disk_is_one_warning(plain, tmp_path, reporter, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shelves, "_checksum", full)
    assert cached_tokens(plain, tmp_path / "cache", reporter=reporter) == 0
    assert ["No space left" in warning for warning in reporter.warnings] == [True]
    assert not entries(tmp_path / "cache")
