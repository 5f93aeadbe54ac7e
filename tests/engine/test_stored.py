"""Conversations on the disk. Whatever is there, the logits are a cold run's."""

import errno
import os
import shutil
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from glmtool.chat import Chat, Hardware
from glmtool.chat.reply_store import ReplyStore
from glmtool.engine import cache, stored
from glmtool.engine.drafts import Drafter
from glmtool.engine.tokens import token_array
from glmtool.model.model_file import open_whole_model
from glmtool.storage.disk import cache as disk_cache
from glmtool.storage.disk.cache import DiskCache
from glmtool.storage.gguf.header import lay_out, stand_in
from tests.conftest import Recorder
from tests.support import portable

from .test_cache import TEXT, assert_as_cold, bench, memories, path  # noqa: F401

F32 = GGMLQuantizationType.F32
PINNED = {
    "23494ce6ba788dcffda0cca81ec25d27/d77580ab1c1a2a9897b80e3a824100b1": (
        "676c6d63616368650100000001000000030000000000000028aa2c3e5b315d"
    ),
    "c2ecf62a4f864cef96714e0973427276/66535aa05dd856716655c74b21fab0f6": (
        "676c6d6361636865010000000400000008000000000000009dbd7ff60200000000000000c7413fe2"
        "0200000000000000748ec5910000000000000000a524935601000000020000005b5d6b76"
    ),
}


@contextmanager
def process(benches, folder, capacity=1 << 30, reporter=None, **options):
    """A new engine on the folder, which stores what it holds when it ends."""
    with closing(DiskCache(folder, capacity, reporter or Recorder())) as disk:
        fresh = benches(disk=disk, **options)
        fresh.disk = disk
        yield fresh
        fresh.engine.cache.save_all()


def entries(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file())


@memories("plain", "hybrid")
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


@memories("plain", "window")
def test_an_evicted_conversation_comes_back_a_block_at_a_time(bench, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cache, "_LOADING_SECONDS", 0)
    monkeypatch.setattr(stored.StateStore, "seconds_to_load", lambda *_: 0)
    with process(bench, tmp_path, slots=2, parallel=2, size=1024) as shared:
        sequence = shared.run(TEXT[:700]).sequence
        for start in (700, 1100):
            shared.run(TEXT[start : start + 400])
        shared.disk.close()
        other, again = shared.start([300] * 9, max_tokens=30), shared.start([*sequence, 1, 2])
        shared.finish()
    assert again.cached_tokens == len(sequence) - 1
    for generation in (other, again):
        assert_as_cold(bench, generation)


@memories("plain")
def test_a_slow_disk_is_left_alone(bench, tmp_path, monkeypatch):  # noqa: F811
    with process(bench, tmp_path) as first:
        first.run(TEXT[:300])
    monkeypatch.setattr(stored, "_USUAL_BYTES_PER_SECOND", 1)
    with process(bench, tmp_path) as later:
        later.run(TEXT[300:400])
        assert later.run(TEXT[:300]).cached_tokens == 0


@memories("plain")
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
def plain():
    return portable.shared("plain")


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
    for other, text in ((left, "glmcache, cut short"), (folder / "notes.txt", "Mine")):
        other.write_text(text)
        os.utime(other, (0, 0))
    for letter in "bac":
        cached_tokens(plain, folder, letter * 600, cache_size=size)
    assert sum(each.stat().st_size for each in entries(folder)) <= size
    assert (left.exists(), (folder / "notes.txt").exists()) == (False, True)
    assert cached_tokens(plain, folder, "a" * 600) > 600
    assert cached_tokens(plain, folder, "b" * 600) == 256


def test_files_and_links_with_an_entrys_name_are_left_alone(tmp_path):
    folder, (a, b, c) = tmp_path / "cache", (letter * 32 for letter in "abc")
    with closing(DiskCache(elsewhere := tmp_path / "elsewhere", 999, Recorder())) as disk:
        disk.write(f"{b}/{a}", [b"theirs"], 0)
    (folder / a).mkdir(parents=True)
    (folder / a / a).write_text("Mine")
    (folder / a / b).symlink_to(elsewhere / b / a)
    (folder / b).symlink_to(elsewhere / b)
    names = [f"{a}/{a}", f"{a}/{b}", f"{b}/{a}"]
    before = [((folder / name).read_bytes(), (folder / name).stat()[-2]) for name in names]
    with closing(DiskCache(folder, 100, Recorder())) as disk:
        assert not any(map(disk.read, names))
        disk.touch(dict.fromkeys(names, 10**10))
        for name in (*names, f"{b}/{b}", f"{c}/{a}", f"{c}/{b}"):
            disk.write(name, [bytes(60)], 2 * 10**18)
    assert [((folder / name).read_bytes(), (folder / name).stat()[-2]) for name in names] == before
    assert len(disk_cache.stored_files(folder)) == len(entries(elsewhere)) == 1


@contextmanager
def described(keys, tensor):
    """A file with one tensor of zeros, and a fixed time."""
    with stand_in(
        {"general.architecture": "llama"} | keys, lay_out([(tensor, (32,), F32)])
    ) as file:
        os.utime(file, ns=(0, 0))
        yield open_whole_model(file)


def context_of(size):
    return SimpleNamespace(size=size, model=SimpleNamespace(hardware=Hardware()))


def test_a_context_that_makes_longrope_use_other_factors_is_a_miss():
    keys = {"llama.rope.scaling.original_context_length": 4096}
    with described(keys, "rope_factors_long.weight") as file:
        short, usual, long = (stored.state_identity(file, context_of(n)) for n in (512, 4096, 4097))
    assert short == usual != long


def test_the_keys_and_the_format_are_those_of_version_1(tmp_path, monkeypatch):
    """If this fails, every user's stored conversations would be read again."""
    monkeypatch.setattr(stored, "llama_version", lambda: "b1")
    with described({}, "output_norm.weight") as file:
        identity = stored.state_identity(file, context_of(512), [(file, 0.5)])
    context = SimpleNamespace(
        memory=SimpleNamespace(save=lambda *_: b"kv"), model=SimpleNamespace(needs_snapshots=False)
    )
    slot = SimpleNamespace(id=0, tokens=token_array([1, 2]), snapshots=[], position=int)
    with closing(DiskCache(folder := tmp_path / "cache", 999, Recorder())) as disk:
        list(stored.StateStore(disk, identity, context, Drafter()).saving(slot))
        ReplyStore(disk, identity, "template", "format").put(b"key", [1])
    found = {str(each.relative_to(folder)): each.read_bytes().hex() for each in entries(folder)}
    assert found == PINNED


def test_a_full_disk_is_one_warning(plain, tmp_path, reporter, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(disk_cache, "_checksum", full)
    assert cached_tokens(plain, tmp_path / "cache", reporter=reporter) == 0
    assert ["No space left" in warning for warning in reporter.warnings] == [True]
    assert not entries(tmp_path / "cache")
