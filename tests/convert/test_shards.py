import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from glmtool.chat import Chat
from glmtool.convert import convert, merge, quantize, split
from glmtool.convert.write import outputs, stream
from glmtool.options.output import ShardOptions
from glmtool.release import edit
from glmtool.report import (
    BusyError,
    ChangedError,
    ExistsError,
    OptionError,
)
from tests.support import judges, peers, published, synthetic
from tests.support.cases import sampled

LADDER = {"outtype": "q8_0,f16", "split_max_size": "20K"}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name[0] != "."}


def inodes(folder):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in Path(folder).glob("*.gguf")
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A checkpoint, and the files of an uninterrupted run."""
    folder = tmp_path_factory.mktemp("shards")
    source = synthetic.checkpoint(folder / "tiny-glm")
    convert(source, folder / "plain", **LADDER)
    return source, contents(folder / "plain")


@pytest.mark.parametrize(
    ("options", "tensors"),
    [
        ({"split_max_tensors": 10}, [10, 10, 5]),
        ({"split_max_tensors": 20, "no_tensor_first_split": True}, [0, 20, 5]),
        ({"split_max_size": "0.1M"}, None),
    ],
)
def test_llama_cpp_loads_our_shards(checkpoint, options, tensors):
    whole = convert(checkpoint, "whole.gguf").files[0].path
    (file,) = convert(checkpoint, "out/a.gguf", **options).files
    count = len(file.shards)
    assert [p.name for p in file.shards] == [
        f"a-{n + 1:05}-of-{count:05}.gguf" for n in range(count)
    ]
    assert (judges.logits(file.path, [1, 2, 3]) == judges.logits(whole, [1, 2, 3])).all()
    if tensors:
        assert [len(judges.tensors(path)) for path in file.shards] == tensors
    else:
        assert count > 3 and max(path.stat().st_size for path in file.shards) <= 100_000
    assert merge(file.shards[-1]).read_bytes() == whole.read_bytes()
    split(whole, "again/a.gguf", **options)
    quantize(whole, "third/a.gguf", outtype="f32", **options)
    assert contents("again") == contents("third") == contents("out")


def test_a_model_that_fits_is_one_plain_file(checkpoint):
    (file,) = convert(checkpoint, "a.gguf", split_max_size="48G").files
    assert file.path.read_bytes() == convert(checkpoint, "b.gguf").files[0].path.read_bytes()


def test_a_tensor_over_the_limit_earns_a_warning(checkpoint, reporter):
    convert(checkpoint, split_max_size="50K", dry_run=True, reporter=reporter)
    assert "cannot be divided" in reporter.warnings[0]


@pytest.mark.parametrize(
    ("text", "size"),
    [("50G", 50 * 10**9), ("500m", 5 * 10**8), ("1.5 GB", 15 * 10**8), ("2GiB", 2**31), (0, None)],
)
def test_sizes(text, size):
    assert ShardOptions(split_max_size=text).max_size == size


def test_chat_opens_any_shard(script):
    shards = split(script({("<|assistant|>",): ("Paris", "<|user|>")}), "out/", split_max_tensors=6)
    with Chat(shards[-1]) as chat:
        assert chat.reply([{"role": "user", "content": "Hello"}]).content == "Paris"


def test_three_shards_of_another_writer_merge_with_no_split_key(checkpoint, tmp_path):
    whole = convert(checkpoint, "whole.gguf").files[0].path
    shards = published.copy(whole, tmp_path / "a.gguf", split_max_tensors=10)
    assert merge(shards[1]).read_bytes() == whole.read_bytes()


@pytest.mark.peer
def test_against_llama_gguf_split(checkpoint, tmp_path):
    whole = convert(checkpoint, "whole.gguf").files[0].path
    peers.run("llama-gguf-split", "--split-max-tensors", 9, "--no-tensor-first-split", whole, "a")
    assert merge("a-00003-of-00004.gguf").read_bytes() == whole.read_bytes()
    peers.run("llama-gguf-split", "--merge", split(whole, "b", split_max_size="99K")[0], "c.gguf")
    assert merge("c.gguf", "d.gguf").read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda s, f: convert(s, split_max_size="big"), "big"),
        (lambda s, f: convert(s, split_max_tensors=-1), "--split-max-tensors"),
        (lambda s, f: convert(s, part="0/2", **LADDER), "0/2"),
        (lambda s, f: convert(s, part="1/2"), "--split-max-size"),
        (lambda s, f: split(f[0], split_max_tensors=5, force=True), "a-00001"),
        (
            lambda s, f: quantize(f[0], "a.gguf", force=True, outtype="q8_0", resume=True),
            "a-00001",
        ),
        (lambda s, f: merge(f[0], f[1], force=True), "a-00002"),
        (lambda s, f: split(f[0], "b", split_max_size="1G"), "--split-max-size"),
        (lambda s, f: merge(merge(f[0], "one/")), "one/a.gguf"),
    ],
)
def test_refusals_keep_the_input(model, call, named):
    shards = convert(model[0], "a.gguf", split_max_tensors=10).written
    before = [path.read_bytes() for path in shards]
    with pytest.raises(OptionError, match=named):
        call(model[0], shards)
    assert [path.read_bytes() for path in shards] == before


def interrupt_after(chunks, monkeypatch, source, **options):
    encode, calls = stream.encode_rows, iter(range(chunks))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(
            stream, "encode_rows", lambda *arguments: (next(calls), encode(*arguments))[1]
        )
        convert(source, "out/", threads=1, **LADDER | options)


@pytest.mark.parametrize("force", [False, True])
def test_finished_shards_are_kept(model, monkeypatch, force):
    source, plain = model
    interrupt_after(15, monkeypatch, source)
    kept = inodes("out")
    assert 2 < len(kept) < len(plain)
    convert(source, "out/", force=force, **LADDER)
    assert contents("out") == plain and kept.items() <= inodes("out").items()


@pytest.mark.parametrize("what", ["the source", "the options", "glmtool's version"])
def test_a_change_is_noticed(checkpoint, monkeypatch, what):
    interrupt_after(15, monkeypatch, checkpoint)
    options, before = dict(LADDER), contents("out")
    if what == "the source":
        os.utime(checkpoint / "model.safetensors", (1, 1))
    elif what == "the options":
        options["split_max_size"] = "30K"
    else:
        monkeypatch.setattr(outputs, "OUTPUT_VERSION", 99)
    with pytest.raises(ChangedError, match=what):
        convert(checkpoint, "out/", **options)
    assert contents("out") == before
    convert(checkpoint, "out/", force=True, **options)
    convert(checkpoint, "fresh/", **options)
    assert contents("out") == contents("fresh")


def test_a_shard_that_was_edited_or_is_not_ours_needs_force(model):
    first = convert(model[0], "out/", **LADDER).written[0]
    edit(first, in_place=True, values={"general.name": "Mine"})
    with pytest.raises(ChangedError, match=first.name):
        convert(model[0], "out/", **LADDER)
    for record in Path("out").glob(".*"):
        record.unlink()
    with pytest.raises(ExistsError):
        convert(model[0], "out/", **LADDER)


def test_a_file_that_was_replaced_does_not_pass_for_finished(checkpoint, tmp_path):
    tensors = {name: -values for name, values in synthetic.random_tensors().items()}
    other = synthetic.checkpoint(tmp_path / "other" / checkpoint.name, tensors)
    convert(checkpoint, "m.gguf", resume=True)
    convert(other, "m.gguf", force=True)
    with pytest.raises(ExistsError):
        convert(checkpoint, "m.gguf", resume=True)


def test_a_part_says_when_it_removes_the_others_shards(checkpoint, reporter):
    convert(checkpoint, "out/", part="1/2", **LADDER)
    os.utime(checkpoint / "model.safetensors", (1, 1))
    convert(checkpoint, "out/", part="2/2", force=True, reporter=reporter, **LADDER)
    assert "Run every part again" in reporter.warnings[-1]


def test_a_second_run_cannot_spoil_one_in_progress(model, monkeypatch):
    interrupt_after(15, monkeypatch, model[0])
    before = contents("out")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with next(Path("out").glob(".*Q8_0*")).open() as record:
        fcntl.flock(record, fcntl.LOCK_SH)  # as a worker holds it
        for options in ({}, {"split_max_size": "30K", "force": True, "part": "1/2"}):
            with pytest.raises(BusyError):
                convert(model[0], "out/", **LADDER | options)
    assert contents("out") == before


@pytest.mark.parametrize("workers", sampled([3, 40], lambda workers: workers == 3))
def test_parts_together_give_the_plain_run(model, workers):
    source, plain = model
    with ThreadPoolExecutor(3) as pool:
        shares = pool.map(
            lambda k: convert(source, "out/", part=(k + 1, workers), **LADDER), range(workers)
        )
        written = [path.name for share in shares for path in share.written]
    assert sorted(written) == sorted(plain) and contents("out") == plain


KILLS = """
import os, random, signal, sys, time
from pathlib import Path
from glmtool.convert import convert, pipeline

def run(folder):
    convert(sys.argv[1], folder, outtype="q8_0,f16", split_max_size="20K")

def child(folder):
    began, begin = os.pipe()
    if pid := os.fork():
        os.read(began, 1)
        return pid
    claim = pipeline.claim_files
    pipeline.claim_files = lambda *a, **k: (os.write(begin, b"."), claim(*a, **k))[1]
    run(folder)
    os._exit(0)

run("warm/")
pid, start = child("timed/"), time.monotonic()
os.waitpid(pid, 0)
chance, duration = random.Random(0), time.monotonic() - start
for attempt in range(20):
    pid = child(f"{attempt}/")
    time.sleep(chance.uniform(0, duration))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    print(len(list(Path(str(attempt)).glob("*.gguf"))), flush=True)
    run(f"{attempt}/")
"""


@pytest.mark.exhaustive
def test_sigkill_at_twenty_random_moments(model):
    source, plain = model
    found = subprocess.check_output([sys.executable, "-c", KILLS, source], text=True).split()
    assert any(0 < int(count) < len(plain) for count in found)
    assert all(contents(str(attempt)) == plain for attempt in range(20))
