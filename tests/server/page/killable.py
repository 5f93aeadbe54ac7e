"""`glmtool serve` in a process that can be killed, and started again at the same address."""

import subprocess
import sys

import httpx2

# A scripted model would otherwise finish before a test could do anything.
_SLOWED = """
import sys, time
from glmtool.cli.main import main
from glmtool.engine import Engine
step = Engine.step
Engine.step = lambda engine: time.sleep(0.02) or step(engine)
sys.exit(main())
"""
_OPTIONS = ("-t", 1, "-c", 16384, "--no-lookup", "--no-loop-guard")


class KillableServer:
    def __init__(self, *arguments):
        self._port = 0
        self.start(*arguments)

    def start(self, *arguments):
        line = [sys.executable, "-c", _SLOWED, "serve", "--port", self._port, *_OPTIONS, *arguments]
        self._process = subprocess.Popen(list(map(str, line)), stdout=subprocess.PIPE, text=True)
        self.base_url = httpx2.URL(self._process.stdout.readline().strip())
        self._port = self.base_url.port
        assert self._port

    def kill(self):
        with self._process:
            self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
