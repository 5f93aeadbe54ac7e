import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from glmtool.convert import convert
from glmtool.report import GlmtoolError

from .test_shards import contents

OPTIONS = {"outtype": "q8_0,f16", "split_max_tensors": 5}
# The first worker to come to this tensor dies, with its shard half written.
WORKER = """
import asyncio, os, sys
from distributed import Worker
from glmtool.convert.write import stream

encode = stream.encode_rows

def encode_or_die(*arguments):
    if "layers.1.self_attn.o_proj" in arguments[-1]:
        try:
            os.mkdir(sys.argv[2])
            os.kill(os.getpid(), 9)
        except FileExistsError:
            pass
    return encode(*arguments)

async def work():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with Worker(sys.argv[1], nthreads=1, **loopback) as worker:
        await worker.finished()

stream.encode_rows = encode_or_die
asyncio.run(work())
"""


def test_two_workers_of_which_one_is_killed(checkpoint, tmp_path):
    convert(checkpoint, "plain/", **OPTIONS)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    local = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**local, scheduler_kwargs={"dashboard": False}) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-c", WORKER, address, tmp_path / "died"]
        workers = [
            subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL) for _ in "ab"
        ]
        try:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            convert(os.path.relpath(checkpoint), "out/", cluster=address, **OPTIONS)
            assert sorted(worker.poll() or 0 for worker in workers) == [-signal.SIGKILL, 0]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert contents("out") == contents("plain") and not list(Path(elsewhere).iterdir())


def test_a_scheduler_that_is_not_there(checkpoint):
    with pytest.raises(GlmtoolError, match="nonsense://"):
        convert(checkpoint, cluster="nonsense://", **OPTIONS)
