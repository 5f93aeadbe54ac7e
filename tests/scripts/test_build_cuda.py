"""What the script finds out before it builds, with stand-ins for NVIDIA's programs."""

import os
import subprocess

import pytest

from tests.support.real import ROOT

NVCC = """
case "$*" in
    --list-gpu-code) printf 'sm_86\\nsm_90\\n' ;;
    *cublas* | *nvml* | *-lcuda*) exit "${BARE_TOOLKIT:-0}" ;;
esac
"""
NVIDIA_SMI = """
[ -z "$NO_GPU" ] || exit 9
[ "$1" = -L ] && echo 'GPU 0: A card' || printf '9.0\\n8.6\\n9.0\\n'
"""


def check(tmp_path, *arguments, **environment):
    for name, body in {"nvcc": NVCC, "nvidia-smi": NVIDIA_SMI}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    return subprocess.run(
        [ROOT / "scripts" / "build-cuda", "--check", *arguments],
        env={"PATH": path, "CXX": "true", **environment},
        capture_output=True,
        text=True,
    )


def test_nothing_is_missing(tmp_path):
    assert check(tmp_path).returncode == 0
    assert check(tmp_path, "--arch", "8.6,sm_90", NO_GPU="1").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "environment", "missing"),
    [
        ([], {"NO_GPU": "1", "BARE_TOOLKIT": "1"}, ["an NVIDIA GPU", "cuBLAS", "NVML", "libcuda"]),
        ([], {"CUDA_HOME": "/nowhere", "CXX": "no-such"}, ["a C++ compiler", "nvcc"]),
        (["--arch", "120"], {}, ["compile for sm_120"]),
        (["--arch", "hopper"], {}, ["hopper is not a compute capability"]),
    ],
)
def test_all_that_is_missing_is_named(tmp_path, arguments, environment, missing):
    run = check(tmp_path, *arguments, **environment)
    assert run.returncode == 2
    assert all(thing in run.stderr for thing in missing)
