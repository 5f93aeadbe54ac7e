import itertools
import json
import re
import shutil
import threading

import httpx2
import pytest
import torch
from huggingface_hub.errors import HfHubHTTPError

from glmtool.convert import convert
from glmtool.storage.hub import prefetch, ranges
from glmtool.storage.source import Folder
from tests.support import published, reference, synthetic, unruly_hub
from tests.support.hub import serving

from .conftest import REPO

DATA = bytes(range(256)) * 40


@pytest.fixture
def hub(hub):
    with unruly_hub.redirected(hub):
        yield hub


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "_FIRST_WAIT", 0.001)
    (tmp_path / "data").write_bytes(DATA)
    with serving(unruly_hub.Cdn) as cdn:

        def run(*faults, start=1000):
            cdn.faults, run.waits = iter(faults), []
            options = {"on_wait": lambda _, wait: run.waits.append(wait), "tries": 4}
            url = cdn.link(tmp_path / "data")
            return ranges.fetch_range(url, start, 5000, stopping=threading.Event(), **options)

        yield run


def test_a_range_survives_more_faults_than_tries_while_bytes_arrive(fetch):
    assert fetch(429, 503, "cut", "drop", 500, "short", 502) == DATA[1000:6000]
    assert fetch.waits[1] > fetch.waits[0] and len(fetch.waits) == 7


@pytest.mark.parametrize(
    ("faults", "error", "waits"),
    [
        ([503] * 4, HfHubHTTPError, 3),
        (["drop"] * 4, httpx2.TransportError, 3),
        ([404], HfHubHTTPError, 0),
        (["whole"], ranges.RangeIgnoredError, 0),
    ],
)
def test_when_it_gives_up(fetch, faults, error, waits):
    with pytest.raises(error):
        fetch(*faults)
    assert len(fetch.waits) == waits


def test_the_start_of_a_whole_file_serves_as_a_range(fetch):
    assert fetch("whole", start=0) == DATA[:5000]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "7"}, 7), ({"RateLimit": '"resolvers";r=0;t=42'}, 42), ({}, 0)],
)
def test_it_waits_as_long_as_the_server_asks(headers, seconds):
    assert ranges._asked_wait(httpx2.Response(429, headers=headers)) == seconds


def test_streaming_through_faults_gives_the_same_bytes_and_stores_no_weights(
    hub, glmtool, tmp_path
):
    hub.tokens[REPO] = "secret"
    hub.cdn.faults = itertools.cycle([429, "cut", None, "drop", "short", 503, None])
    options = ["--outtype", "q8_0", "--split-max-tensors", "12"]
    run = glmtool(
        "convert", REPO, "--stream", "-o", "streamed/", *options, env={"HF_TOKEN": "secret"}
    )
    assert run.returncode == 0, run.stderr
    assert not list((tmp_path / "hf").rglob("*.safetensors"))
    assert {token for _, token in hub.weight_requests} == {"Bearer secret"}
    assert not [path for path, _ in hub.weight_requests if "/main/" in path]
    assert not [headers for headers in hub.cdn.requests if "Authorization" in headers]
    hub.cdn.faults = itertools.repeat(None)
    glmtool("convert", REPO, "-o", "plain/", *options, env={"HF_TOKEN": "secret"})
    plain, streamed = (
        [p.read_bytes() for p in sorted((tmp_path / f).glob("*.gguf"))]
        for f in ("plain", "streamed")
    )
    assert len(plain) == 3 and streamed == plain


def test_a_moved_branch_names_the_commit_to_go_on_from(hub, checkpoint, glmtool, tmp_path):
    command = ["convert", REPO, "--stream", "--split-max-tensors", "12"]
    assert glmtool(*command, "--part", "1/2").returncode == 0
    hub.repositories[REPO] = {
        "old": checkpoint,
        "main": shutil.copytree(checkpoint, tmp_path / "new"),
    }
    commit = re.search(r"--revision (\w+)", glmtool(*command).stderr)[1]
    assert "Keeping 1 of 3" in glmtool(*command, "--revision", commit).stderr


def test_a_server_that_ignores_ranges_is_named(hub, glmtool, tmp_path):
    hub.cdn.faults = itertools.repeat("whole")
    run = glmtool("convert", REPO, "--stream")
    assert (run.returncode, "ignores Range" in run.stderr) == (2, True)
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
