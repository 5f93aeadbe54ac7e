"""With a stand-in for nvidia-smi. llama.cpp's side is given as data."""

import json
import platform
import tomllib

import pytest
from typer.testing import CliRunner

from glmtool.chat import Chat, Hardware
from glmtool.cli.main import build_app
from glmtool.engine import devices as engine_devices
from glmtool.engine import loading
from glmtool.model.model_file import open_whole_model
from glmtool.native import cuda_runtime, devices, libllama
from glmtool.native.devices import Backend, Gpu
from glmtool.native.diagnosis import FIX, Machine, diagnose, examine
from glmtool.native.libllama import BINDING
from glmtool.options.running import DeviceOptions
from glmtool.report import SetupError
from glmtool.system import nvidia
from tests.support import portable
from tests.support.installing import NAME, NVCC, nvidia_smi
from tests.support.real import ROOT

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
    monkeypatch.setenv("CXX", "/bin/sh")
    for name in ("CMAKE_ARGS", "CUDACXX", "GLMTOOL_WHEELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.35"))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cuda_runtime, "installed", lambda name: None)
    monkeypatch.setattr(cuda_runtime, "needed_cuda", lambda binding: None)
    program("nvidia-smi", nvidia_smi())
    return program


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({}, ["has no CUDA", NAME, "cu124", FIX]),
        ({"driver": None, "has_card": True}, ["no driver"]),
        ({"load_error": "libcuda.so.1: cannot open", "driver": None}, ["driver", "for cpu, run"]),
        ({"load_error": "libcublas.so.12: cannot open"}, ["LD_LIBRARY_PATH", "cu124"]),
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
        ({"backends": [Backend("RPC", {})]}, ["toolkit keeps the RPC backend", "cu124"]),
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


RPC = {"backends": [Backend("RPC", {})]}
ON_PTX = {"backends": cuda("750,900"), "gpus": [CARD]}


@pytest.mark.parametrize(
    ("cuda_version", "cards", "glibc", "toolkit", "facts", "offered"),
    [
        ("12.4", ["8.6"], "2.35", None, {}, ["cu124", "cu118"]),
        ("13.1", ["8.6"], "2.39", None, {}, ["cu130", "cu125", "cu118"]),
        ("13.2", ["6.1", "8.9"], "2.39", "13.0", {}, ["cu125", "cu118"]),
        ("12.0", ["9.0"], "2.39", None, {}, []),
        ("12.4", ["5.2"], "2.39", None, {}, []),
        ("12.8", ["12.0"], "2.39", None, {}, ["cu125"]),
        ("13.0", ["12.0"], "2.39", "13.0", {}, ["CUDA", "cu130", "cu125"]),
        ("13.0", ["9.0"], "2.39", "13.0", {}, ["cu130", "cu125", "CUDA"]),
        ("13.0", ["9.0"], "2.39", "13.0", RPC, ["CUDA", "cu130", "cu125"]),
        ("12.4", ["9.0"], "2.39", "13.0", RPC, ["cu124"]),
        ("12.4", ["8.6"], "2.31", None, {}, []),
        ("12.4", ["8.6"], "2.4", "12.2", {}, ["CUDA"]),
        ("13.0", ["12.0"], "2.39", None, ON_PTX, []),
        ("13.0", ["12.0"], "2.39", "13.0", ON_PTX, ["CUDA"]),
        ("12.4", ["9.0"], "2.39", None, {"load_error": "it crashes"}, ["cu124", "cpu", "CPU"]),
        ("12.4", ["9.0"], "2.39", None, {"load_error": "libcublas.so.13: no file"}, ["cu124"]),
        ("12.4", ["9.0"], "2.39", None, {"load_error": "libcuda.so.1: no file"}, ["cpu", "CPU"]),
    ],
)
def test_only_builds_that_can_run_are_offered(
    install, monkeypatch, cuda_version, cards, glibc, toolkit, facts, offered
):
    install("nvidia-smi", nvidia_smi(cuda_version, *cards))
    install("nvcc", NVCC.format(toolkit) if toolkit else "exit 1")
    monkeypatch.setenv("CUDACXX", "nvcc")
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    problem = diagnose(Machine(driver=nvidia.driver(), **facts))
    assert [build.name.split()[-1] for build in problem.builds] == offered
    for flags in (build.variables["CMAKE_ARGS"] for build in problem.builds if not build.links):
        assert "-DGGML_RPC=ON -DGGML_RPC_RDMA=OFF" in flags


def test_a_prebuilt_wheel_is_known_to_have_ptx(install):
    install("nvidia-smi", nvidia_smi("13.0", "12.0"))
    assert not diagnose(Machine(driver=nvidia.driver(), has_prebuilt_cuda=True, **ON_PTX))


def test_no_build_is_offered_while_a_variable_would_hide_it(install, monkeypatch):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", "/elsewhere")
    problem = diagnose(Machine(driver=nvidia.driver()))
    assert (problem.command, problem.builds) == ("unset LLAMA_CPP_LIB_PATH", ())


def test_doctor_shows_the_card_and_its_advice(install):
    run = CliRunner().invoke(build_app(), ["doctor", "--json"])
    found = json.loads(run.stdout)
    assert (run.exit_code, found["rpc"], found["driver"]["cuda"]) == (1, False, "12.4")
    assert found["driver"]["cards"] == [{"name": NAME, "capability": 86, "memory": 24 << 30}]
    assert [*found["problem"]] == ["cause", "advice", "command", "is_certain"]
    text = CliRunner().invoke(build_app(), ["doctor"]).stdout
    assert all(part in text for part in (FIX, "CPU: AVX2", "CUDA up to 12.4", "Quantiser"))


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
    with pytest.raises(SetupError, match=f"{NAME}.*{FIX}"):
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
