"""`launch`, with a stand-in for the agent. tests/agents/test_peer_agents.py has the real ones."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pexpect
import psutil
import pytest

from glmtool.agents.sharing import log_path, one_at_a_time
from glmtool.convert import convert
from glmtool.library.servers import running_servers, servers_folder
from tests.conftest import GLMTOOL
from tests.support.clients import command
from tests.support.files import write_config
from tests.support.hub import as_the_hub

# It describes itself, and then obeys each line of its input.
AGENT = f"""#!{sys.executable} -S
import json, os, signal, sys
from urllib.request import Request, urlopen

def say(value):
    os.write(1, json.dumps(value).encode() + b"\\n")

signal.signal(signal.SIGINT, lambda *_: say("interrupted"))
say(dict(os.environ, pid=os.getpid(), arguments=sys.argv[1:]))
for line in sys.stdin:
    if line == "ask\\n":
        body = json.dumps(dict(model=os.environ["ANTHROPIC_MODEL"],
                               messages=[dict(role="user", content="Hi " * 20)])).encode()
        key = {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}}
        reply = urlopen(Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, key))
        say(json.load(reply)["content"][0]["text"])
    elif line == "suspend\\n":
        signal.raise_signal(signal.SIGSTOP)
    else:
        sys.exit(int(line))
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (program := tmp_path / "bin" / "claude").parent.mkdir()
    program.write_text(AGENT)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("OPENBLAS_NUM_THREADS", "GLMTOOL_API_KEY"):
        monkeypatch.delenv(name, raising=False)


class Launch(subprocess.Popen):
    def __init__(self, *arguments):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        line = list(map(str, [GLMTOOL, "launch", "claude", *arguments]))
        super().__init__(line, **streams, text=True, bufsize=1, start_new_session=True)

    def hear(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return json.loads(line)

    def ask(self):
        print("ask", file=self.stdin)
        return self.hear()

    def end(self, status=0):
        print(status, file=self.stdin)
        return self.wait(60)


@pytest.fixture
def launch():
    with ExitStack() as stack:

        def start(*arguments):
            stack.callback((started := stack.enter_context(Launch(*arguments))).kill)
            return started

        yield start


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_two_launches_share_a_server_which_outlasts_the_first_and_not_the_second(launch, speaker):
    arguments = ["-p", "--", "a b", "-c", "--help"]
    first, second = launch(speaker.path, "-t", 1, "--", *arguments), launch(speaker.path, "-t", 1)
    one, other = first.hear(), second.hear()
    (server,) = running_servers()
    assert one["ANTHROPIC_BASE_URL"] == other["ANTHROPIC_BASE_URL"] == server.url
    assert one["arguments"][-len(arguments) :] == arguments
    assert one["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "2048"  # all that this model was trained on
    assert "OPENBLAS_NUM_THREADS" not in one

    os.killpg(first.pid, signal.SIGINT)
    assert first.hear() == "interrupted"
    assert second.ask() == "Paris"
    assert first.end(7) == 7
    assert second.ask() == "Paris"

    second.kill()
    wait_until(lambda: is_gone(server.pid) and is_gone(other["pid"]))
    assert not running_servers()
    assert "/v1/messages 200" in log_path(server).read_text()
    assert "/v1/messages" not in first.stderr.read() + second.stderr.read()
    assert any(Path("cache/agents").iterdir())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["codex", "me/talk-GGUF"], "npm install -g @openai/codex"),
        (["clod", "me/talk-GGUF"], "claude"),
        (["claude", "exec", "Hi"], "before 'exec'"),
        (["claude", "me/talk-GGUF", "--url", "ftp://127.0.0.1"], "--url"),
        (["claude", "--", "hello"], "Name a MODEL"),
    ],
)
def test_a_mistake_is_reported_before_any_download(glmtool, speaker, monkeypatch, arguments, named):
    with as_the_hub(monkeypatch, Path("hf").absolute()) as hub:
        hub.repositories["me/talk-GGUF"] = {"main": speaker.path.parent}
        done = glmtool("launch", *arguments)
    assert (done.returncode, named in done.stderr, hub.downloads) == (2, True, [])


def test_the_users_variables_are_read_before_the_model_is_looked_for(monkeypatch):
    Path("bin/opencode").symlink_to("claude")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "{bad")
    # Not forked, since `launch` reads the environment that its process began with.
    line = [GLMTOOL, "launch", "opencode", "absent.gguf"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (done.returncode, "OPENCODE_CONFIG_CONTENT" in done.stderr) == (2, True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [None, signal.SIGTERM, signal.SIGHUP])
def test_nothing_is_left_when_launch_returns(launch, speaker, number):
    agent = (running := launch(speaker.path)).hear()
    (server,) = running_servers()
    if number:
        running.send_signal(number)
    assert (running.wait(60) if number else running.end()) == (128 + number if number else 0)
    assert is_gone(server.pid) and is_gone(agent["pid"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_is_not_ready_is_stopped_too(launch, speaker, number):
    running = launch(speaker.path)
    wait_until(psutil.Process(running.pid).children)
    (server,) = psutil.Process(running.pid).children()
    if number == signal.SIGTERM:
        wait_until(server.children)
        server.suspend()  # as deaf as in a long call into C
    running.send_signal(number)
    assert running.wait(60) in (128 + number, -signal.SIGKILL)
    wait_until(lambda: is_gone(server.pid))
    assert "Traceback" not in running.stderr.read()
    assert launch(speaker.path).hear()


@pytest.mark.exhaustive
def test_at_a_terminal_the_keys_reach_the_agent_and_closing_it_ends_all(speaker):
    environment = os.environ | {"PS1": "shell> "}
    with pexpect.spawn("/bin/bash", ["--norc"], env=environment, timeout=60) as shell:
        shell.sendline(f"{GLMTOOL} launch claude {speaker.path}")
        shell.expect(r'"pid": (\d+),')
        agent, (server,) = int(shell.match[1]), running_servers()
        shell.sendintr()
        shell.expect("interrupted")
        for suspend in (lambda: shell.sendcontrol("z"), lambda: shell.sendline("suspend")):
            suspend()
            shell.expect("Stopped.*shell> ")
            shell.sendline("fg")
            shell.expect("launch")
            shell.sendline("ask")
            shell.expect("Paris")
            assert b"interrupted" not in shell.before
    wait_until(lambda: is_gone(server.pid) and is_gone(agent))


@pytest.mark.exhaustive
def test_two_launches_pull_once_and_then_no_name_is_needed(launch, speaker, monkeypatch):
    convert(speaker.source, "ggufs/talk-{FTYPE}.gguf", outtype="f16,q8_0")
    with as_the_hub(monkeypatch, Path("hf").absolute()) as hub:
        hub.repositories["unsloth/GLM-4.7-Flash-GGUF"] = {"main": Path("ggufs").absolute()}
        both = [launch("glm-4.7-flash"), launch("glm-4.7-flash")]
        (name,) = {each.hear()["ANTHROPIC_MODEL"] for each in both}
        assert (name, len(hub.downloads)) == ("unsloth/GLM-4.7-Flash-GGUF:Q8_0", 1)
        assert launch("me/absent").wait(60) == 2
    joined = launch()
    assert joined.hear()["ANTHROPIC_BASE_URL"] == running_servers()[0].url
    assert [each.end() for each in (*both, joined)] == [0, 0, 0]
    assert "context of 65,536 tokens" in "".join(each.stderr.read() for each in both)
    assert launch().hear()["ANTHROPIC_MODEL"] == name


@pytest.mark.exhaustive
def test_the_users_own_server_is_used_and_left_running(launch, speaker, tiny, monkeypatch):
    with command(speaker.path, "--api-key", "secret", "-c", 512) as (server, _):
        assert launch(speaker.path).wait(60) == 2
        monkeypatch.setenv("GLMTOOL_API_KEY", "secret")
        for name in ([speaker.path], []):
            assert (running := launch(*name)).hear()["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "512"
            assert (running.ask(), running.end()) == ("Paris", 0)
        other = launch(tiny.path)
        assert other.hear() and len(running_servers()) == 2
        assert (other.end(), server.poll()) == (0, None)
        server.kill()
        server.wait()
    assert not running_servers()


@pytest.mark.exhaustive
def test_a_server_that_fails_or_is_killed_holds_up_no_later_launch(launch, speaker, reporter):
    failed = launch(speaker.path, "--lora", "absent.gguf")
    assert (failed.wait(60), failed.stdout.read()) == (2, "")
    assert "absent.gguf" in failed.stderr.read()
    (first := launch(speaker.path)).hear()
    (killed,) = running_servers()
    assert first.ask() == "Paris"
    wait_until(lambda: "/v1/messages" in log_path(killed).read_text())
    os.kill(killed.pid, signal.SIGKILL)
    wait_until(lambda: not running_servers())
    with one_at_a_time("loading", "", reporter):
        second = launch(speaker.path)
        assert "Waiting" in second.stderr.readline()
    assert second.hear() and (first.end(), second.ask(), second.end()) == (0, "Paris", 0)
    assert "warning: The server ended" in first.stderr.read()
    assert log_path(killed).read_text().count("/v1/messages") == 1


@pytest.mark.exhaustive
def test_a_server_whose_record_is_deleted_has_not_ended(launch, speaker):
    (running := launch(speaker.path)).hear()
    (server,) = running_servers()
    shutil.rmtree(servers_folder())
    assert (running.ask(), running.end(), is_gone(server.pid)) == ("Paris", 0, True)
    assert "The server ended" not in running.stderr.read()


def test_a_name_in_the_config_file_has_its_settings(launch, speaker):
    write_config(f"[models.coder]\nmodel = '{speaker.path}'\nctx-size = 768\ndefault = true")
    running = launch()
    said = running.hear()
    assert (said["ANTHROPIC_MODEL"], said["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("coder", "768")
    assert running.end() == 0


def test_a_running_server_with_that_config_file_is_used_with_its_key(launch, speaker):
    tables = (f"[models.m{n}]\nmodel = '{speaker.path}'\nctx-size = {n}\n" for n in (512, 768))
    write_config("api-key = 'secret'\n" + "".join(tables))
    with command():
        assert (running := launch("m768")).hear()["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "768"
        assert (running.ask(), len(running_servers()), running.end()) == ("Paris", 1, 0)
