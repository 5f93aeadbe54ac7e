"""With a stand-in for nvidia-smi. llama.cpp's side is given as data."""

import json
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from glmtool.chat import Chat, Hardware
from glmtool.cli.main import build_app
from glmtool.engine import devices as engine_devices
from glmtool.engine import loading
from glmtool.model.model_file import open_whole_model
from glmtool.native import devices, libllama
from glmtool.native.devices import Backend, Gpu
from glmtool.native.diagnosis import Machine, diagnose, examine
from glmtool.native.libllama import BINDING
from glmtool.options.running import DeviceOptions
from glmtool.report import SetupError
from glmtool.system import nvidia
from tests.support import portable
from tests.support.real import ROOT

NAME = "NVIDIA GeForce RTX 3090"
NVIDIA_SMI = f"""
case "$1" in
    --query-gpu=*) echo '550.54.14, 8.6, 24576, {NAME}' ;;
    *) echo '| NVIDIA-SMI 550.54.14   Driver Version: 550.54.14   CUDA Version: 12.4 |' ;;
esac
"""
CARD = Gpu("CUDA0", NAME, 1, 1)
NO_START = "ggml_cuda_init: failed to initialize CUDA: "


def cuda(architectures="860"):
    return [Backend("CUDA", {"ARCHS": architectures})]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def program(name, body=""):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(devices, "backends", lambda: [Backend("CPU", {"AVX2": "1"})])
    monkeypatch.setattr(devices, "gpus", list)
    monkeypatch.setattr(nvidia, "_PCI", tmp_path / "bus")
    program("nvidia-smi", NVIDIA_SMI)
    return program


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({}, ["has no CUDA", NAME, "whl/cu124 llama-cpp-python=="]),
        ({"driver": None, "has_card": True}, ["no driver"]),
        ({"load_error": "libcuda.so.1: cannot open", "driver": None}, ["driver", "the CPU, run"]),
        ({"load_error": "libcublas.so.12: cannot open"}, ["LD_LIBRARY_PATH", "GGML_CUDA=ON"]),
        (
            {"backends": cuda(), "start_error": f"{NO_START}CUDA driver version is insufficient"},
            ["550.54.14, is older", "cu124"],
        ),
        (
            {
                "backends": cuda(),
                "start_error": f"{NO_START}no CUDA-capable device is detected",
                "visible_devices": "",
            },
            ["unset CUDA_VISIBLE_DEVICES"],
        ),
        ({"backends": cuda(), "start_error": f"{NO_START}unknown error"}, ["3090: unknown error."]),
        ({"backends": cuda("890,900"), "gpus": [CARD]}, ["8.9, 9.0, so they cannot run"]),
        ({"backends": cuda("750"), "gpus": [CARD]}, ["may not run"]),
        ({"backends": cuda("800,900"), "gpus": [CARD]}, []),
        ({"backends": [Backend("Vulkan", {})], "gpus": [CARD]}, []),
        ({"driver": None}, []),
    ],
)
def test_each_mismatch_is_named_with_its_remedy(install, facts, said):
    problem = diagnose(Machine(**{"driver": nvidia.driver()} | facts))
    assert bool(problem) == bool(said)
    assert all(words in str(problem) for words in said), problem


def test_what_cuda_said_before_anyone_asked_is_kept(install, monkeypatch):
    monkeypatch.setattr(devices, "backends", cuda)
    libllama.llama()._lib.ggml_log_internal(4, f"{NO_START}unknown error\n".encode())
    try:
        assert "3090: unknown error." in str(diagnose(examine()))
    finally:
        libllama.start_errors.clear()


def test_doctor_gives_the_command_for_this_python_and_this_card(install):
    install("nvcc")
    run = CliRunner().invoke(build_app(), ["doctor", "--json"])
    found = json.loads(run.stdout)
    assert run.exit_code == 1
    assert found["driver"]["cards"] == [{"name": NAME, "capability": 86, "memory": 24 << 30}]
    command = found["problem"]["command"]
    assert command.startswith("CMAKE_ARGS='-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=86' ")
    assert sys.executable in command
    text = CliRunner().invoke(build_app(), ["doctor"]).stdout
    assert all(part in text for part in (command, "CPU: AVX2", "CUDA up to 12.4", "Quantiser"))


def test_a_card_without_a_driver_is_found_on_the_bus(install, tmp_path):
    install("nvidia-smi", "echo It could not communicate with the driver.; exit 9")
    assert CliRunner().invoke(build_app(), ["doctor"]).exit_code == 0
    (device := tmp_path / "bus" / "0000:01:00.0").mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030000\n")
    assert "no driver for it" in CliRunner().invoke(build_app(), ["doctor"]).stdout


def test_chat_warns_of_an_unused_gpu_and_fails_if_one_is_required(script, install, reporter):
    path = script({("a",): ("b",)})
    for gpu_layers in (None, 0):
        Chat(path, gpu_layers=gpu_layers, reporter=reporter).close()
    assert [NAME in warning for warning in reporter.warnings] == [True]
    with pytest.raises(SetupError, match=f"{NAME}.*{BINDING}"):
        Chat(path, hardware=Hardware(require_gpu=True))
    install("nvidia-smi")
    for verb in (["chat", "-p", "a"], ["serve", "--port", "0"]):
        run = CliRunner().invoke(build_app(), [*verb, str(path), "--require-gpu"])
        assert (run.exit_code, "--require-gpu" in run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("built", "key", "value", "flash_attention", "said"),
    [
        ("q8_0-q8_0,f16-f16", "f16", "f16", None, None),
        ("q8_0-q8_0,f16-f16", "f32", "f32", None, None),
        ("q8_0-q8_0,f16-f16", "Q8_0", "q8_0", True, None),
        ("q8_0-q8_0,f16-f16", "q8_0", "f16", None, "converted to f16"),
        ("q8_0-q8_0,f16-f16", "q8_0", "f16", False, None),
        ("all", "q5_1", "q8_0", None, None),
        ("all", "iq4_nl", "iq4_nl", None, "runs on the CPU"),
    ],
)
def test_a_cache_type_with_no_cuda_kernel_is_a_warning(
    monkeypatch, reporter, built, key, value, flash_attention, said
):
    machine = Machine(backends=[Backend("CUDA", {"FA_QUANTS": built})], gpus=[CARD])
    monkeypatch.setattr(engine_devices, "examine", lambda: machine)
    hardware = Hardware(cache_type_k=key, cache_type_v=value, flash_attention=flash_attention)
    file = open_whole_model(portable.shared("glm"))
    assert loading.Loader(file, DeviceOptions(hardware=hardware), reporter, context=256).footprint
    assert [said in warning for warning in reporter.warnings] == [True] * bool(said)


def test_the_remedy_installs_the_release_that_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert BINDING in project["dependencies"]
