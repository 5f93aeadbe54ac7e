"""`--rpc`, from the flag to the reply, with real workers on loopback."""

import re
from contextlib import ExitStack
from functools import partialmethod

import numpy as np
import openai
import pytest

from glmtool.chat import Chat, Hardware, Sampling
from glmtool.engine.loading import Loader
from glmtool.measure.sample_text import TEXT
from glmtool.release import imatrix
from tests.support import judges, mtp, portable, seeing
from tests.support.conversations import QUESTION
from tests.support.words import says
from tests.support.workers import Worker

GREEDY = {"sampling": Sampling(temperature=0), "max_tokens": 30}


@pytest.fixture(scope="module")
def two():
    with Worker() as first, Worker() as second:
        yield f"{first.address},{second.address}"


def reply(path, reporter=None, messages=(QUESTION,), **options):
    with Chat(path, context=256, threads=1, reporter=reporter, **options) as chat:
        return chat.reply(messages, **GREEDY)


def places(reporter):
    (running,) = (notice for notice in reporter.notices if notice.startswith("Running"))
    return re.findall(r"layers on (the CPU|RPC0\[\S+\])", running)


def test_two_workers_give_the_greedy_reply_of_one_process(two, tiny, glmtool):
    line = ["chat", tiny.path, "-p", "Hello", "-n", 30, "--temp", 0, "-t", 1, "-c", 256]
    alone, together = glmtool(*line, "-ngl", 0), glmtool(*line, "--rpc", two)
    assert len(set(alone.stdout)) > 5 and together.stdout == alone.stdout
    assert re.findall(r"layers on RPC0\[(\S+)\]", together.stderr) == two.split(",")


def test_a_server_outlives_a_worker_and_uses_it_again_when_it_is_back(serving, words, reporter):
    with ExitStack() as stack:
        worker = stack.enter_context(Worker())
        options = {"hardware": Hardware(rpc=worker.address), "cache_dir": "stored"}
        client = serving([words["red"].path], context=4096, **options)
        assert places(reporter) == [f"RPC0[{worker.address}]"]
        endless = [{"role": "user", "content": "Go!"}]
        stream = client.chat.completions.create(
            model="red", messages=endless, stream=True, extra_body={"loop_guard": False}
        )
        for _ in range(3):
            next(stream)
        worker.kill()
        with pytest.raises(openai.APIError, match=worker.address):
            list(stream)
        with pytest.raises(openai.APIStatusError, match=worker.address) as raised:
            says(client, "red")
        assert (raised.value.status_code, raised.value.code) == (503, "worker_unavailable")
        stack.enter_context(Worker(worker.port))
        assert says(client, "red") == "red"


@pytest.mark.exhaustive
def test_a_worker_that_restarts_between_requests_fails_none(serving, words):
    models = ["red", "green"]
    with Worker() as worker:
        hardware = Hardware(rpc=worker.address)
        client = serving([words[name].path for name in models], hardware=hardware, context=512)
        assert [says(client, name) for name in models] == models
    with Worker(worker.port):
        assert [says(client, name) for name in models] == models


@pytest.mark.exhaustive
def test_the_cpu_takes_the_layers_that_the_workers_cannot(reporter):
    path = portable.shared("4.5")
    with Worker(room=path.stat().st_size * 0.7) as worker:
        together = reply(path, reporter, hardware=Hardware(rpc=worker.address, ubatch_size=16))
    assert together.message == reply(path, hardware=Hardware(ubatch_size=16)).message
    assert places(reporter) == ["the CPU", f"RPC0[{worker.address}]"]


@pytest.mark.exhaustive
def test_flags_place_layers_on_workers(two, reporter):
    path, (first, second) = portable.shared("4.5"), two.split(",")
    moved = [f"attn_q=RPC0[{first}]"]
    hardware = Hardware(rpc=two, tensor_split=[0, 1], override_tensors=moved)
    assert reply(path, reporter, hardware=hardware, gpu_layers=2).message == reply(path).message
    assert places(reporter) == ["the CPU", f"RPC0[{second}]"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["mtp", "draft"])
def test_drafts_work_beside_workers(two, tmp_path, source):
    path, _ = mtp.with_a_good_layer(tmp_path, "4.5")
    drafts = {"spec_type": source, "draft_model": path if source == "draft" else None}
    drafted = reply(path, hardware=Hardware(rpc=two), draft_max=3, **drafts)
    assert drafted.message == reply(path, spec_type="none").message
    assert drafted.usage.drafted_tokens


@pytest.mark.exhaustive
def test_an_imatrix_is_the_same_on_workers(two, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT)
    for name, rpc in (("alone.gguf", ()), ("together.gguf", two)):
        options = {"text": text, "context": 64, "chunks": 2, "hardware": Hardware(rpc=rpc)}
        imatrix(portable.shared("4.5"), name, threads=1, **options)
    alone, together = map(judges.tensors, ("alone.gguf", "together.gguf"))
    assert alone and alone.keys() == together.keys()
    for name, tensor in alone.items():
        np.testing.assert_allclose(together[name].data, tensor.data, rtol=1e-3)


@pytest.mark.exhaustive
def test_the_cpus_experts_can_stay_on_the_disk(two, reporter, monkeypatch):
    path = portable.shared("4.5")
    expected = reply(path, hardware=Hardware(ubatch_size=16))
    monkeypatch.setattr(Loader, "model", partialmethod(Loader.model, share_cached=0.5))
    hardware = Hardware(rpc=two, ubatch_size=16)
    assert reply(path, reporter, hardware=hardware, gpu_layers=2).message == expected.message
    assert "reading experts from the disk" in reporter.notices[-1]


@pytest.mark.exhaustive
def test_an_image_is_read_here_and_answered_on_workers(two, seer):
    model, messages = seer("4.1v"), [seeing.asking("Hello", seeing.noise(0))]
    alone, together = (
        reply(model.path, None, messages, mmproj=model.projector, hardware=Hardware(rpc=rpc))
        for rpc in ((), two)
    )
    assert together.message == alone.message
