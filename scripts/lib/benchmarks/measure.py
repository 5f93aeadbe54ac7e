"""Time commands beside each other, and hold a figure to its target."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx2

GLMTOOL = Path(sys.executable).with_name("glmtool")
Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so a small process stands between it and this one.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measured(NamedTuple):
    seconds: float
    peak_gb: float


class Target(NamedTuple):
    what: str
    value: float
    unit: str
    at_least: float = -float("inf")
    at_most: float = float("inf")

    @property
    def met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        bound = f"at least {self.at_least:g}" if self.at_least > 0 else f"at most {self.at_most:g}"
        verdict = "met" if self.met else "MISSED"
        return f"{self.what:<52} {self.value:6.2f} {self.unit:<3} {bound:<13} {verdict}"


def peer_program(llama_cpp: Path, name: str) -> Path:
    """One of llama.cpp's own programs, built once from the binding's source with its flags."""
    build = llama_cpp.parents[1] / "programs"
    if not (build / "bin" / name).exists():
        print(f"Building {name}, once. That takes about ten minutes on two cores.")
        unused = ("USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES")
        flags = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{part}=OFF" for part in unused)]
        for arguments in (
            ["-S", llama_cpp, "-B", build, *flags],
            ["--build", build, "--parallel", str(os.cpu_count()), "--target", name],
        ):
            subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return build / "bin" / name


def synced_copy(source: Path, folder: Path) -> Command:
    """A copy that is on the disk when it ends, as each of our outputs is."""
    return ["sh", "-c", 'cp -r "$0" "$1" && find "$1" -type f -exec sync {} +', source, folder]


def measure(command: Command) -> Measured:
    run = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{run.stderr[-2000:]}")
    seconds, peak = map(float, run.stdout.split())
    return Measured(seconds, peak / 1e9)


def race(
    commands: Mapping[str, Command],
    output: Path,
    runs: int,
    before: Callable[[], None] = lambda: None,
) -> dict[str, Measured]:
    """The median time and the highest peak. Taking turns spreads the machine's drift evenly."""
    results: dict[str, list[Measured]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            output.mkdir()
            os.sync()
            before()
            results[name].append(measure(command))
            shutil.rmtree(output)
    summary = {}
    for name, all_runs in results.items():
        times = [run.seconds for run in all_runs]
        summary[name] = Measured(statistics.median(times), max(run.peak_gb for run in all_runs))
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(
            f"{name:<36} {summary[name].seconds:6.2f} s {spread:<18} {summary[name].peak_gb:.2f} GB"
        )
    return summary


@contextmanager
def running(command: Command) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """Yield the URL of a server on loopback, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url, arguments = (
        f"http://127.0.0.1:{port}",
        [*command, "--host", "127.0.0.1", "--port", str(port)],
    )
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            while not _is_ready(url):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} ended with status {process.returncode}.")
                time.sleep(0.1)
            if "serve" in command and process.stdout:
                process.stdout.readline()  # its URL
            yield url, process
        finally:
            process.terminate()


def _is_ready(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health").status_code == 200
    return False
