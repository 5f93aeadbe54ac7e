"""Run the command in a fork of a process that has done its imports, which take most of a short run.

Each run is still a process of its own, with its own streams, folder, environment and exit status.
"""

import gc
import json
import os
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

# Not huggingface_hub or llama_cpp, which read the environment when they are imported.
_PRELOADED = [
    *("glmtool.convert", "glmtool.chat", "glmtool.release"),
    *("filelock", "httpcore2", "httpx2", "jinja2", "tqdm.auto"),
]
_READ_AT_START = ("LANG", "LC_", "PYTHON", "LD_", "OMP_", "OPENBLAS_")
_PIPE_BYTES = 4096  # the least that a pipe holds with nobody reading


def _start_settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class Forker:
    def __init__(self):
        self._settings, self._process = _start_settings(os.environ), None
        self._env = dict(os.environ)

    def can_run(self, stdin, env):
        return _start_settings(env) == self._settings and len(stdin.encode()) <= _PIPE_BYTES

    def run(self, arguments, stdin, env, timeout):
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        with TemporaryDirectory() as folder:
            outputs = [f"{folder}/stdout", f"{folder}/stderr"]
            request = [arguments, stdin, env, str(Path.cwd()), outputs, timeout]
            print(json.dumps(request), file=self._process.stdin, flush=True)
            status = int(self._process.stdout.readline())
            texts = [Path(output).read_text("utf-8") for output in outputs]
        if status == -signal.SIGALRM:
            raise subprocess.TimeoutExpired(arguments, timeout, *texts)
        return subprocess.CompletedProcess(arguments, status, *texts)

    def close(self):
        if self._process:
            self._process.communicate()


def _become(arguments, stdin, env, folder, outputs, timeout):
    signal.alarm(timeout)
    reading, writing = os.pipe()
    os.write(writing, stdin.encode())
    os.close(writing)
    files = [os.open(output, os.O_WRONLY | os.O_CREAT) for output in outputs]
    for number, file in enumerate([reading, *files]):
        os.dup2(file, number)
        os.close(file)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = arguments


def _serve():
    from glmtool.cli.main import main

    for name in _PRELOADED:
        import_module(name)
    assert not {"huggingface_hub", "llama_cpp"} & set(sys.modules)
    gc.freeze()
    with os.fdopen(os.dup(0)) as requests:  # sys.stdin must reach each fork unused
        for line in requests:
            if not (child := os.fork()):
                _become(*json.loads(line))
                sys.exit(main())
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve()
