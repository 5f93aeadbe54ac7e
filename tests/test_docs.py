"""The manual's links lead somewhere, and its examples print what they show.

Rounding differs between CPUs, so a page may only show a reply that has no near tie in it.
"""

import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from glmtool.library.resolve import open_source
from glmtool.report import HubError, Reporter

from .support import dialects
from .support.real import ROOT
from .test_layout import SOURCES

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


def until_ready(server):
    printed = ""
    for line in server.stdout:
        printed += line
        if line.startswith("http://"):
            break
    return printed


def run_examples(page):
    """Run the page's console blocks in order. A server that one starts lasts until the end."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        for command, *shown in commands(page):
            is_refused = any(line.startswith("error:") for line in shown)
            if command.startswith("glmtool serve") and not is_refused:
                server = subprocess.Popen([*command.split(), f"--port={port}"], **streams)
                stack.callback(stack.enter_context(server).terminate)
                printed = until_ready(server)
            elif any(line.startswith("> ") for line in shown):
                printed = at_a_terminal(command, shown)
            else:
                done = subprocess.run(["bash", "-c", command.replace("8080", str(port))], **streams)
                assert done.returncode == (2 if is_refused else 0), (command, done.stdout)
                printed = done.stdout
            for line in (line for line in shown if not line.startswith(ABOUT_THE_MACHINE)):
                assert re.search(pattern(line), printed), (command, line, printed)


@pytest.fixture(autouse=True)
def our_programs(monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=os.pathsep)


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
    run_examples(ROOT / "docs" / name)


@pytest.mark.parametrize("name", ["install", "library", "chat", "serve", "replies", "switching"])
def test_a_page_prints_what_it_shows_on_scripted_models(name, speaker, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copy(speaker.path, "model.gguf")
    shutil.copytree(speaker.source, "my-model")
    if name == "replies":
        dialect = dialects.DIALECTS["own"]
        shutil.copy(dialects.speaker(tmp_path / "glm", dialect, dialect.calling), "glm.gguf")
    page = ROOT / "docs" / f"{name}.md"
    assert commands(page)
    run_examples(page)


def test_the_documented_client_gets_an_answer(speaker, capsys):
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/agents.md").read_text())
    command = ["glmtool", "serve", speaker.path, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            exec(example.replace("http://127.0.0.1:8080", until_ready(server).strip()), {})
        finally:
            server.terminate()
    assert capsys.readouterr().out == "Paris\n"


def test_the_http_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/lib/http_reference.py"))
    is_current = script["PAGE"].read_text(encoding="utf-8") == script["reference"]()
    assert is_current, "docs/http.md is stale. Run scripts/write-docs."


def test_each_of_our_variables_and_the_servers_error_codes_is_documented():
    sources = "".join(path.read_text() for path in SOURCES)
    variables = set(re.findall(r'"((?:GLMTOOL|XDG)_[A-Z_]+)"', sources))
    assert variables and variables <= set(re.findall(r"\w+", prose(ROOT / "docs/environment.md")))
    server = "".join(path.read_text() for path in ROOT.glob("server/**/*.py"))
    table = prose(ROOT / "docs/troubleshooting.md").partition("| Status and code |")[2]
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| \d+ [^|]*", table)))
    assert set(documented) == set(re.findall(r'code="(\w+)"', server))
