"""From a flag to what llama.cpp says that it did."""

import logging
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from glmtool.cli.main import build_app
from tests.support import portable


@pytest.fixture(scope="module")
def chat():
    path = portable.shared("4.5")
    command = ["chat", str(path), "-p", "Hello", "-n", "2", "-t", "1", "-ngl", "0"]
    return lambda flags: CliRunner().invoke(build_app(), [*command, *flags.split()])


@pytest.mark.parametrize(
    ("flags", "logged", "moved"),
    [
        ("", ["load_mode = mmap)", "n_batch = 512", "flash_attn = auto", "K (f16)"], ""),
        ("--cpu-moe --no-mmap -ub 1", ["load_mode = none", "n_batch = 1 "], "1 1 1 2 2 2"),
        ("--n-cpu-moe 2 -fa off --mlock", ["flash_attn = disabled", "mmap+mlock"], "1 1 1"),
        (r"-ot 0\.attn_q\.w{1,2}=CPU,2\.ffn_up_exps=cpu -ot 1\.ffn_up_exps=CPU", [], "0 1 2"),
        ("-ctk Q8_0 -ctv q4_0 -b 64 -ub 32", ["K (q8_0)", "V (q4_0)", "64 ", "ubatch = 32"], ""),
    ],
)
def test_flags_reach_llama_cpp(chat, caplog, flags, logged, moved):
    with caplog.at_level(logging.DEBUG, "glmtool.llama"):
        assert chat(flags).exit_code == 0
    log = " ".join(" ".join(caplog.messages).split())
    assert [words for words in logged if words not in log] == []
    assert re.findall(r"tensor blk\.(\d)\S+ \([^)]*\) buffer type overridden", log) == moved.split()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-ot exps", "exps"),
        ("-ot (=CPU", "'('"),
        ("-ot exps=CUDA9", "CUDA9"),
        ("-ts 1,x", "1,x"),
        ("-ts 0,0", "--tensor-split"),
        ("-ts nan", "--tensor-split"),
        ("-sm rows", "rows"),
        ("-fa maybe", "maybe"),
        ("-ctk q4_k", "q4_k"),
        ("-ctv q8_0 -fa off", "flash attention"),
        ("-ub 0", "0"),
        ("--n-cpu-moe -1", "-1"),
        ("--require-gpu", "-ngl 0"),
    ],
)
def test_a_wrong_flag_is_named(chat, flags, named):
    run = chat(flags)
    assert (run.exit_code, named in run.stderr) == (2, True), run.stderr


def test_no_repack_reaches_llama_cpp(glmtool):
    path = portable.shared("4.5", "q4_0")
    command = ["chat", path, "-p", "a", "-n", 1, "-ngl", 0, "--debug"]
    if "CPU_REPACK model buffer" not in glmtool(*command).stderr:
        pytest.skip("llama.cpp repacks no Q4_0 on this CPU")
    run = glmtool(*command, "--no-repack")
    assert (run.returncode, "CPU_REPACK model buffer" in run.stderr) == (0, False)


def test_a_pattern_that_matches_nothing_is_a_warning(chat):
    assert "'experts' matches no tensor" in chat("-ot experts=CPU").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_running_out_of_memory_gives_a_sentence(glmtool):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))

    path = portable.shared("4.5")
    run = glmtool("chat", path, "-p", "a", "-ngl", 0, "-c", 10_000_000, preexec_fn=limit)
    assert run.returncode == 2
    assert re.search(r"memory.*10,000,000.* -c", run.stderr)


def test_so_does_an_abort_inside_a_kernel():
    program = """
import resource
from glmtool.native import libllama
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with libllama.CapturedLog():
    libllama.llama()._lib.ggml_log_internal(4, b"CUDA error: out of memory")
    libllama.llama()._lib.ggml_abort(b"ggml-cuda.cu", 1, b"CUDA error")
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ends the process: CUDA error: out of memory. Lower -ub" in run.stderr
