"""Workers on loopback: what they compute, and each way in which one can fail."""

import signal
import socket
from contextlib import closing
from functools import cache

import numpy as np
import psutil
import pytest

from glmtool.chat import Hardware
from glmtool.engine.placement import MARGIN
from glmtool.native import devices
from glmtool.native.context import BatchToken, Context
from glmtool.native.model import Model
from glmtool.native.rpc import link, protocol
from glmtool.native.rpc.link import WorkerError
from glmtool.native.rpc.workers import remote_gpus
from glmtool.report import OptionError, SetupError
from tests.support import judges, portable
from tests.support.workers import Worker, impostor, require_rpc

TOKENS = list(range(40, 60))


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(link, "GREETING_SECONDS", 0.3)


def on(worker, path, **hardware):
    return closing(Model(path, hardware=Hardware(rpc=worker.address, **hardware)))


def context_of(model):
    return closing(Context(model, 256, 1, exact=True, is_storable=True))


def logits(context, tokens=TOKENS):
    context.memory.trim(0, 0)
    context.decode([BatchToken(0, n, token, True) for n, token in enumerate(tokens)])
    return np.array([context.logits(n) for n in range(len(tokens))])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", portable.GLM_FAMILIES)
def test_a_workers_logits_are_those_of_one_process(worker, name):
    with on(worker, path := portable.shared(name)) as model, context_of(model) as context:
        assert next(iter(model.layers_by_device)) == f"RPC0[{worker.address}]"
        error = judges.error(logits(context), judges.logits(path, TOKENS))
    assert error < portable.cache_tolerance()


def test_a_context_goes_on_after_another_has_freed_its_buffers(worker, tiny):
    with on(worker, tiny.path) as model, context_of(model) as context:
        before = logits(context)
        with context_of(model) as other:
            logits(other)
        np.testing.assert_array_equal(logits(context), before)


def test_a_worker_serves_two_models_at_once_and_outlives_a_crash(worker, tiny):
    with on(worker, tiny.path) as first, context_of(first) as doomed:
        process = worker.device_server()
        with on(worker, tiny.path) as second, context_of(second) as context:
            np.testing.assert_array_equal(expected := logits(doomed), logits(context))
            process.kill()
            with pytest.raises(WorkerError, match=worker.address):
                logits(doomed)
            with pytest.raises(WorkerError):  # its zeros must not reach the cache on the disk
                doomed.memory.save(0, range(4))
            np.testing.assert_array_equal(logits(context), expected)


def test_a_worker_that_is_lost_during_a_load_is_named(worker, tiny):
    kill_once = cache(lambda: worker.device_server().kill())
    hardware = Hardware(rpc=worker.address)
    with pytest.raises(WorkerError, match=worker.address):
        model = Model(tiny.path, hardware=hardware, advance=lambda _: kill_once())
        with closing(model), context_of(model) as context:  # so small a load may not notice
            logits(context)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["plain", "hybrid"])
def test_a_loss_at_any_moment_is_an_error_and_never_an_abort(worker, monkeypatch, name):
    transfer, transfers, last = link.WorkerLink._transfer, 0, float("inf")

    def failing(self, *arguments):
        nonlocal transfers
        if (transfers := transfers + 1) > last:
            raise WorkerError("Cut.")
        return transfer(self, *arguments)

    def run():
        with on(worker, portable.shared(name)) as model, context_of(model) as context:
            logits(context)
            context.memory.save(0, range(len(TOKENS)))

    monkeypatch.setattr(link.WorkerLink, "_transfer", failing)
    run()
    for last in [*range(16), *range(16, transfers, transfers // 25)]:  # noqa: B007
        transfers = 0
        with pytest.raises(WorkerError, match="Cut"):
            run()


def test_a_slow_worker_is_waited_for_and_a_silent_one_is_not(worker, tiny, impatient, monkeypatch):
    with on(worker, tiny.path) as model, context_of(model) as context:
        expected, process = logits(context), worker.device_server()
        asked, greet = [], link._greet

        def resuming(*arguments):
            asked.append(greet(*arguments))
            if asked[2:]:
                process.resume()

        monkeypatch.setattr(link, "_greet", resuming)
        monkeypatch.setattr(link, "GREETING_SECONDS", 30)
        process.suspend()
        np.testing.assert_array_equal(logits(context), expected)
        assert len(asked) >= 3
        monkeypatch.setattr(link, "_greet", greet)
        monkeypatch.setattr(link, "GREETING_SECONDS", 0.3)
        # The worker answers greetings and its process computes, so silence takes both.
        worker.send_signal(signal.SIGSTOP)
        process.suspend()
        try:
            with pytest.raises(WorkerError, match="stopped answering"):
                logits(context)
        finally:
            process.resume()
            worker.send_signal(signal.SIGCONT)


def test_a_worker_offers_no_more_than_is_free_or_allowed(worker):
    assert {gpu.free_memory for gpu in remote_gpus([worker.address])} == {MARGIN + 10**8}
    with pytest.raises(OptionError, match="twice"):
        remote_gpus([worker.address, f"localhost:{worker.port}"])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "is no worker"),
        (b"", "another version"),
        (None, "busy"),
        (protocol.greeting(0).replace(bytes(protocol.VERSION), b"\x09\x01\x00"), "version 9.1.0"),
        (protocol.greeting(0), "stopped answering"),
        (protocol.greeting(0) + bytes(8), "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_with_a_port_is_named(impatient, answer, cause):
    require_rpc()
    with impostor(answer) as address, pytest.raises(WorkerError, match=cause) as raised:
        remote_gpus([address])
    assert address in raised.value.cause


def test_a_port_on_which_nothing_listens_is_named():
    require_rpc()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(WorkerError, match=(address := f"127.0.0.1:{unused.getsockname()[1]}")):
            remote_gpus([address])


def test_a_build_without_the_backend_says_how_to_get_one(worker, monkeypatch):
    monkeypatch.setattr(devices, "backends", lambda: [devices.Backend("CUDA", {})])
    with pytest.raises(SetupError, match="doctor --compile"):
        remote_gpus([worker.address])


@pytest.mark.parametrize(
    "rpc", ["box", "box:", ":1", "box:0", "box:65536", "a:1,", "http://a:1", "::1:5", "a:1,a:01"]
)
def test_a_malformed_or_repeated_address_is_refused(rpc):
    with pytest.raises(OptionError):
        Hardware(rpc=rpc)


def test_addresses_add_up():
    assert Hardware(rpc=["a:1, [::1]:2", "b.c:3"]).rpc == ("a:1", "[::1]:2", "b.c:3")


@pytest.mark.exhaustive
def test_a_port_in_use_is_an_error(worker, glmtool):
    done = glmtool("worker", "--port", worker.port)
    assert done.returncode == 2 and worker.address in done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_a_worker_that_is_stopped_leaves_no_process(tiny, number, status):
    with Worker(room=1e15) as worker:
        if not devices.gpus():
            (cpu,) = remote_gpus([worker.address])
            assert 0.5 < cpu.free_memory / psutil.virtual_memory().available < 1
        with on(worker, tiny.path) as model:
            assert model.workers.failure is None
            worker.send_signal(number)
            _, said = worker.communicate(timeout=30)  # its processes share that pipe
            assert worker.returncode == status and model.workers.failure
    assert worker.address.startswith("127.0.0.1:") and "no authentication" in said
    assert "Traceback" not in said
