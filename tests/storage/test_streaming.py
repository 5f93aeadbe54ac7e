import itertools
import json
import re
import shutil
import threading

import pytest
import torch

from glmtool.convert import convert
from glmtool.library.resolve import open_source
from glmtool.report import (
    ChangedError,
    HubError,
)
from glmtool.storage import prefetch
from glmtool.storage.source import Folder
from tests.support import published, reference, synthetic, unruly_hub
from tests.support.cases import only_first

from .conftest import REPO

DATA = bytes(range(256)) * 40


@pytest.fixture
def hub(hub):
    with unruly_hub.redirected(hub):
        yield hub


@pytest.fixture
def fetch(hub, checkpoint, reporter):
    (checkpoint / "data.bin").write_bytes(DATA)
    repository = open_source(REPO, None, reporter, stream=True)

    def run(*faults, start=1000):
        hub.cdn.faults = iter(faults)
        return repository.read_range("data.bin", start, 5000)

    return run


def test_a_range_survives_more_faults_than_tries_while_bytes_arrive(hub, fetch):
    faults = [429, 503, "cut", "drop", *[500] * 12, "short", 502]
    assert fetch(*faults) == DATA[1000:6000]
    assert hub.waits[1] > hub.waits[0] and len(hub.waits) == len(faults)
    assert len(hub.weight_requests) == 1


@pytest.mark.parametrize(
    ("faults", "named", "waits"),
    [
        ([503] * 16, " 503 ", 15),
        (["drop"] * 16, "127.0.0.1", 15),
        ([404] * 2, " 404 ", 0),
        (["whole"], "Range", 0),
    ],
)
def test_when_it_gives_up(hub, fetch, faults, named, waits):
    with pytest.raises(HubError, match=named):
        fetch(*faults)
    assert len(hub.waits) == waits


@pytest.mark.parametrize("fault", ["whole", "html"])
def test_the_start_of_a_whole_file_serves_as_a_range_and_a_page_does_not(fetch, fault):
    assert fetch(fault, start=0) == DATA[:5000]


@pytest.mark.parametrize("redirects_head", [True, False])
def test_a_file_is_resolved_once_and_again_when_its_address_expires(
    hub, fetch, monkeypatch, redirects_head
):
    hub.redirects_head = redirects_head
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert [fetch(start=n) for n in range(5)] == [DATA[n : n + 5000] for n in range(5)]
    assert len(hub.weight_requests) == 1
    assert fetch("expire") == fetch() == DATA[1000:6000]
    assert [token for _, token in hub.weight_requests] == ["Bearer secret"] * 2
    assert not [headers for headers in hub.cdn.requests if "Authorization" in headers]


def test_a_streamed_conversion_resolves_its_file_once(hub, monkeypatch):
    monkeypatch.setattr(prefetch, "_LARGEST_REQUEST", 1 << 14)
    convert(REPO, stream=True)
    assert len(hub.weight_requests) == 1 and len(hub.cdn.requests) > 20


def test_streaming_through_faults_gives_the_same_bytes_and_stores_no_weights(
    hub, monkeypatch, tmp_path
):
    hub.tokens[REPO] = "secret"
    monkeypatch.setenv("HF_TOKEN", "secret")
    hub.cdn.faults = itertools.cycle([429, "cut", None, "drop", "short", 503, None])
    options = {"outtype": "q8_0", "split_max_tensors": 12}
    convert(REPO, "streamed/", stream=True, **options)
    assert not list((tmp_path / "hf").rglob("*.safetensors"))
    assert {token for _, token in hub.weight_requests} == {"Bearer secret"}
    assert not [path for path, _ in hub.weight_requests if "/main/" in path]
    assert not [headers for headers in hub.cdn.requests if "Authorization" in headers]
    hub.cdn.faults = itertools.repeat(None)
    convert(REPO, "plain/", **options)
    plain, streamed = (
        [p.read_bytes() for p in sorted((tmp_path / f).glob("*.gguf"))]
        for f in ("plain", "streamed")
    )
    assert len(plain) == 3 and streamed == plain


def test_a_moved_branch_names_the_commit_to_go_on_from(hub, checkpoint, reporter, tmp_path):
    options = {"stream": True, "split_max_tensors": 12}
    for shard in convert(REPO, **options).written[1:]:
        shard.unlink()
    hub.repositories[REPO] = {
        "old": checkpoint,
        "main": shutil.copytree(checkpoint, tmp_path / "new"),
    }
    with pytest.raises(ChangedError) as refusal:
        convert(REPO, **options)
    commit = re.search(r"--revision (\w+)", str(refusal.value))[1]
    convert(REPO, revision=commit, reporter=reporter, **options)
    assert any("1 of 3" in notice for notice in reporter.notices)


def test_a_part_needs_a_commit(hub, glmtool):
    command = ["convert", REPO, "--stream", "--split-max-tensors", "12", "--part", "1/2"]
    refused = glmtool(*command)
    assert refused.returncode == 2
    commit = re.search(r"--revision (\w+)", refused.stderr)[1]
    assert glmtool(*command, "--revision", commit).returncode == 0


def test_a_server_that_ignores_ranges_is_named(hub, glmtool, tmp_path):
    hub.cdn.faults = itertools.repeat("whole")
    run = glmtool("convert", REPO, "--stream")
    assert (run.returncode, "Range" in run.stderr) == (2, True)
    assert not list(tmp_path.glob("*.gguf*"))


def test_a_gguf_on_the_hub_is_checked_from_its_header(hub, checkpoint, glmtool, tmp_path):
    big = synthetic.checkpoint(tmp_path / "big", intermediate_size=4096)
    faulty = {published.EOM: None, published.ALL_IDS: None}
    path = convert(big, tmp_path / "big.gguf").files[0].path
    published.copy(path, checkpoint / "tiny-F32.gguf", faulty, split_max_tensors=15)
    run = glmtool(
        "check", f"{REPO}:f32", f"{hub.url}/{REPO}/blob/main/tiny-F32-00002-of-00002.gguf", "--json"
    )
    assert run.returncode == 1, run.stderr
    for report in json.loads(run.stdout)["reports"]:
        assert [finding["id"] for finding in report["findings"]] == ["stop-missing"]
    assert {headers["Range"] for headers in hub.cdn.requests} == {"bytes=0-262143"}
    run = glmtool("diff", path, f"hf://{REPO}/tiny-F32-00001-of-00002.gguf")
    assert "eom_token_id" in run.stdout and "Not compared" in run.stderr


@pytest.fixture
def remote_reads(monkeypatch):
    """Makes every folder a streamed one, and lists the ranges that are fetched."""
    reads, threads, remotes = [], set(), {}

    def remote(folder, file):
        def fetch(file, start, length, stopping):
            reads.append(length)
            threads.add(threading.current_thread().name)
            return folder.read_range(file, start, length)

        return remotes.setdefault(folder, prefetch.Remote(fetch))

    def begin():
        monkeypatch.setattr(Folder, "remote", remote)
        monkeypatch.setattr(prefetch, "WINDOW", 1 << 17)
        monkeypatch.setattr(prefetch, "_GAP_WORTH_FETCHING", 1 << 10)
        return reads, threads

    return begin


@pytest.mark.parametrize("case", ["llama", "4.5", "5.3-flash", "stacked", "bin"])
def test_requests_are_few_and_fetch_each_byte_about_once(tmp_path, remote_reads, case):
    model = reference.saved(
        folder := tmp_path / "model", "4.5" if case in ("stacked", "bin") else case
    )
    if case in ("stacked", "bin"):
        for file in folder.glob("model*.safetensors*"):
            file.unlink()
        tensors = dict(model.state_dict())
        if case == "bin":
            tensors["lm_head.weight"] = tensors["lm_head.weight"].T.contiguous().T  # a view
            torch.save(tensors, folder / "pytorch_model.bin")
        else:
            model.save_pretrained(folder, save_original_format=False)
    (plain,) = convert(folder, "plain.gguf", threads=1).files
    reads, threads = remote_reads()
    (streamed,) = convert(folder, "streamed.gguf", threads=1).files
    assert streamed.path.read_bytes() == plain.path.read_bytes()
    assert 0 < len(reads) < len(plain.tensors) and sum(reads) < 1.3 * plain.size
    # A read that was not fetched ahead would run on a worker's thread.
    assert not [thread for thread in threads if "Prefetch" not in thread]


@pytest.mark.parametrize(
    ("name", "outtype"), only_first(1, [("nvfp4", "nvfp4,q8_0"), ("int4", None), ("gptq", "f16")])
)
def test_a_quantised_checkpoint_is_fetched_ahead_and_once(tmp_path, remote_reads, name, outtype):
    from tests.support import quantised

    form = {"nvfp4": quantised.MODELOPT, "int4": quantised.INT4, "gptq": quantised.gptq(4)}[name]
    folder, _ = quantised.save(tmp_path, "4.5", form)
    plain = convert(folder, "plain/", outtype=outtype, threads=1).files
    reads, threads = remote_reads()
    streamed = convert(folder, "streamed/", outtype=outtype, threads=1).files
    assert [file.path.read_bytes() for file in streamed] == [f.path.read_bytes() for f in plain]
    assert 0 < len(reads) < len(plain[0].tensors)
    assert sum(reads) < 1.3 * (folder / quantised.WEIGHTS).stat().st_size
    assert not [thread for thread in threads if "Prefetch" not in thread]
