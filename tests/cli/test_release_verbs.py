"""Exit codes, and what goes to stdout and to stderr."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from glmtool.cli.main import build_app
from glmtool.measure.sample_text import TEXT
from tests.conftest import GLMTOOL
from tests.support import published, tiny_vocab
from tests.support.real import ROOT


def run(*arguments):
    result = CliRunner().invoke(build_app([arguments[0]]), list(map(str, arguments)))
    return result.exit_code, result.stdout, result.stderr


@pytest.fixture
def right(speaker):
    return speaker.path


@pytest.fixture
def faulty(right, tmp_path):
    changes = {published.EOM: None, published.ALL_IDS: None, "general.name": "\x1b[2J\nfake: line"}
    return published.copy(right, tmp_path / "faulty.gguf", changes)


def test_inspect(faulty):
    status, out, _ = run("inspect", faulty, "--tensors", "--metadata")
    assert status == 0 and "\x1b" not in out and "\nfake" not in out
    assert ["<|observation|>", str(tiny_vocab.IDS["<|observation|>"]), "NO"] in [
        line.split()[:3] for line in out.splitlines()
    ]
    assert "blk.0.ffn_up.weight" in out and "chatglm.block_count" in out
    assert run("inspect", faulty, "--template")[1] == tiny_vocab.TEMPLATE
    assert run("inspect", faulty, "--get", "{arch}.context_length")[1] == "2048\n"
    assert run("inspect", faulty, "--get", "nothing")[0] == 2
    document = json.loads(run("inspect", faulty, "--json", "--metadata")[1])
    assert (document["schema_version"], document["metadata"]["chatglm.block_count"]) == (1, 1)


def test_check_then_repair(right, faulty):
    status, out, _ = run("check", right, faulty)
    assert status == 1 and "no findings" in out and "error stop-missing" in out
    assert "Not checked: most of the weights" in out
    assert run("check", "absent.gguf")[0] == 2
    assert run("repair", faulty, "--dry-run")[1].startswith("Would repair stop-missing")
    status, out, err = run("repair", faulty, "-o", "fixed.gguf")
    assert (status, out) == (0, "fixed.gguf\n") and "eom_token_id: absent →" in err
    assert json.loads(run("check", "fixed.gguf", "--strict", "--json")[1])["passed"] is True
    Path("cut.gguf").write_bytes(right.read_bytes()[:-9])
    status, out, err = run("repair", "cut.gguf", "--in-place")
    assert (status, out, "Cannot repair truncated" in err) == (1, "", True)


def test_edit_strict_and_diff(right):
    status, out, err = run(
        "edit", right, "-o", "b.gguf", "--set", "tokenizer.ggml.bos_token_id=999"
    )
    assert (status, out, "token-id-range" in err) == (0, "b.gguf\n", True)
    assert (run("check", "b.gguf")[0], run("check", "b.gguf", "--strict")[0]) == (0, 1)
    assert run("diff", right, right)[:2] == (0, "")
    assert run("diff", right, "b.gguf")[:2] == (
        1,
        "Metadata\n  tokenizer.ggml.bos_token_id: absent → 999\n",
    )


def test_split_and_merge_print_their_paths(right):
    shards = run("split", right, "--split-max-tensors", 6, "-o", "s")[1].split()
    assert shards == [f"s-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    assert run("check", *shards)[1].count("no findings") == 1
    assert run("merge", shards[1])[:2] == (0, "s.gguf\n")
    options = ["--outtype", "q8_0", "--split-max-tensors", 6, "--part", "2/3"]
    assert run("quantize", shards[0], *options)[1] == "s-Q8_0-00002-of-00003.gguf\n"


def test_verify_and_imatrix(right, faulty, tmp_path):
    stops_nowhere = published.copy(right, tmp_path / "b.gguf", published.NO_STOPS_BUT_EOS)
    status, out, _ = run("verify", stops_nowhere, "--baseline", right, "-c", 32, "--chunks", 2)
    assert status == 1 and re.search("failed +stopping", out) and "±" in out
    Path("text").write_text(TEXT)
    status, out, err = run("imatrix", right, "--text", "text", "-c", 32, "--chunks", 2)
    assert (status, out, "perplexity" in err) == (0, "imatrix.gguf\n", True)


def test_a_copy_of_the_release_script(speaker):
    script = shutil.copy(ROOT / "scripts/release", "my-release")
    env = os.environ | {"PATH": f"{GLMTOOL.parent}:{os.environ['PATH']}", "TYPES": "q8_0"}
    command = [f"./{script}", speaker.source, "out/", "-c", "32", "--chunks", "2", "--repo", "a/b"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.startswith("hf upload a/b out . --include="), done.stderr
    assert re.search(r"\nQ8_0 +[\d.]+ kB +0\.\d+ ± .* released", done.stderr)
    assert run("check", "out")[0] == 0
    limited = ["--outtype", "q8_0", "--max-kl-for", "Q8_0=-1", "--repo", "a/b"]
    assert (run("release", speaker.source, "out", *limited)[0], run("check", "out")[0]) == (1, 0)


def test_the_list_of_findings_is_current():
    script = runpy.run_path(str(ROOT / "scripts/lib/findings_reference.py"))
    is_current = script["PAGE"].read_text() == script["reference"]()
    assert is_current, "docs/findings.md is stale. Run scripts/write-docs."
