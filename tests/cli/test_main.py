"""What belongs to no one verb: the version, the reference and completion."""

import importlib.metadata
import os
import re
import runpy

import pexpect
from typer.testing import CliRunner

from glmtool.cli.main import build_app
from tests.conftest import GLMTOOL
from tests.support.real import ROOT


def test_the_version_is_the_projects():
    version = importlib.metadata.version("glmtool")
    result = CliRunner().invoke(build_app(), ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"glmtool {version}\n")


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/lib/command_reference.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    is_current = page == script["reference"]()
    assert is_current, "docs/commands.md is stale. Run scripts/write-docs."
    listing = CliRunner().invoke(build_app(), ["--help"]).stdout.partition("Commands:")[2]
    verbs = re.findall(r"^  (\S+)", listing, re.MULTILINE)
    assert "serve" in verbs
    assert re.findall(r"^## glmtool (\S+)$", page, re.MULTILINE) == verbs


def test_tab_completes_in_bash_once_it_is_installed(tmp_path):
    (tmp_path / "my model.gguf").touch()
    path = f"{GLMTOOL.parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"HOME": str(tmp_path), "PATH": path, "TERM": "dumb"}
    with pexpect.spawn("bash", ["--norc"], env=env, encoding="utf-8", timeout=60) as shell:
        shell.delaybeforesend = None
        shell.sendline("glmtool --install-completion && . ~/.bashrc; echo status $?")
        shell.expect_exact("status 0")
        for typed, expected in [
            ("ser\t--preserve\tmy\t", "[serve][--preserve-thinking][my model.gguf]"),
            ("convert org/name:x --outfile=my\t--dry\t", "[--outfile=my model.gguf][--dry-run]"),
            ("chat -p \"it's\" -m 'my\t", "[it's][-m][my model.gguf]"),
        ]:
            # Ctrl-A goes to the line's start, so that the words are printed and not run.
            shell.sendline(f"glmtool {typed}\x01printf [%s] ")
            shell.expect(r"\[glmtool\]\S.*\]")
            assert shell.after.endswith(expected)
            assert "Error" not in shell.before
