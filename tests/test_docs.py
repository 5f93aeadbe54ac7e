"""The manual's links lead somewhere, and its start pages print what they show.

Rounding differs between CPUs, so a page may only show a reply that has no near tie in it.
"""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from glmtool.library.resolve import open_source
from glmtool.report import HubError, Reporter

from .support.real import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What these lines say depends on whether the machine has a GPU.
ABOUT_THE_MACHINE = ("No problem found", "Running all layers")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name}" in (ROOT / "README.md").read_text()


def commands(page):
    """Each command of the page's console blocks, with the lines that are shown after it."""
    blocks = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", page.read_text()))
    return [entry.splitlines() for entry in re.split(r"(?m)^\$ ", blocks)[1:]]


def pattern(shown):
    parts = (re.split(r"\d+| +", part.strip()) for part in shown.split("…"))
    return ".*".join(r"[\d ]*".join(map(re.escape, part)) for part in parts)


def at_a_terminal(command, shown):
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn("bash", ["-c", command], env=environment, encoding="utf-8") as child:
        printed = ""
        for typed in (line[2:] for line in shown if line.startswith("> ")):
            child.expect_exact("\x1b[?2004h", timeout=120)  # the line editor is ready
            printed += f"{child.before}\n> {typed}\n"
            child.send(f"{typed}\r")
        child.expect(pexpect.EOF)
        assert child.wait() == 0
    return printed


@pytest.mark.parametrize(
    "name", ["run.md", pytest.param("publish.md", marks=pytest.mark.exhaustive)]
)
def test_a_start_page_prints_what_it_shows(name, monkeypatch, tmp_path):
    if not Path(sys.prefix, ".installed-base").exists():
        pytest.skip("this environment is not the scripts' own, which the pages begin with")
    try:
        cached = open_source(MODEL, None, Reporter()).path("config.json").parents[2]
    except HubError as error:
        pytest.skip(str(error))
    # The checkpoint is downloaded once, and the user's own GGUFs stay out of this library.
    Path("hub").mkdir()
    for link, target in {"scripts": ROOT / "scripts", ".venv": sys.prefix}.items():
        Path(link).symlink_to(target)
    Path("hub", cached.name).symlink_to(cached)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("GLMTOOL_VENV", sys.prefix)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=os.pathsep)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        for command, *shown in commands(ROOT / "docs" / name):
            if command == "glmtool serve":
                server = subprocess.Popen([*command.split(), f"--port={port}"], **streams)
                stack.callback(stack.enter_context(server).terminate)
                printed = server.stdout.readline() + server.stdout.readline()
            elif any(line.startswith("> ") for line in shown):
                printed = at_a_terminal(command, shown)
            else:
                done = subprocess.run(["bash", "-c", command.replace("8080", str(port))], **streams)
                assert done.returncode == 0, (command, done.stdout)
                printed = done.stdout
            for line in (line for line in shown if not line.startswith(ABOUT_THE_MACHINE)):
                assert re.search(pattern(line), printed), (command, line, printed)
