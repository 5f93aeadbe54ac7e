"""The real Claude Code, Codex and OpenCode, for a user whose own settings choose a vendor."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from glmtool.server.access import AccessControl
from tests.conftest import GLMTOOL
from tests.support import agents, hub, peers
from tests.support.clients import served

pytestmark = pytest.mark.peer


class Errand(NamedTuple):
    tool: str
    argument: str
    words: list[str]


# Each also has an option of the kind that `launch` adds, which must not displace ours.
ERRANDS = {
    "claude": Errand(
        "Bash", "command", ["Go", "-p", "--settings", '{"permissions": {"allow": ["Bash"]}}']
    ),
    "codex": Errand(
        "exec_command",
        "cmd",
        ["exec", "--skip-git-repo-check", "-c", "sandbox_mode=danger-full-access", "Go"],
    ),
    "opencode": Errand("bash", "command", ["run", "Go"]),
}
NO_TRAFFIC = {
    **dict.fromkeys(("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"),
    **{f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")},
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "npm_config_offline": "true",
}


@pytest.fixture(params=ERRANDS)
def agent(request):
    return request.param


@pytest.fixture
def model(agent, tmp_path):
    return agents.caller(tmp_path / "caller", *ERRANDS[agent][:2])


@pytest.fixture
def finish_errand(agent, tmp_path):
    """It launches the agent, and checks the call, the answer, the decoy and the user's files."""
    home, programs = tmp_path / "home", peers.agent(agent).parent

    def run(*arguments):
        with hub.serving(agents.Decoy) as decoy:
            files = {home / name: text for name, text in agents.vendors_files(decoy.url).items()}
            for path, text in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
            ours = ("GLMTOOL_CACHE", "XDG_STATE_HOME", "PYTHONPATH")
            environment = {name: os.environ[name] for name in ours if name in os.environ}
            environment |= {"HOME": home, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
            done = subprocess.run(
                [GLMTOOL, "launch", agent, *arguments, "--", *ERRANDS[agent].words],
                cwd=home / "project",
                env=environment | NO_TRAFFIC | agents.vendors_variables(decoy.url),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=170,
            )
        print(done.stderr)
        assert (done.returncode, done.stdout.strip(), decoy.requests) == (0, "Solved", [])
        assert Path(home, "project", "made").read_text() == "42\n"
        assert {path: path.read_text() for path in files} == files

    return run


def test_an_agent_finishes_a_tool_call(finish_errand, model):
    finish_errand(model, "-t", "1")


def test_a_server_never_sees_the_users_keys(finish_errand, model, reporter, monkeypatch):
    headers, objection = [], AccessControl._objection

    def noting(control, scope):
        headers.extend(value.decode() for _, value in scope["headers"])
        return objection(control, scope)

    monkeypatch.setattr(AccessControl, "_objection", noting)
    with served(model, reporter, context=65536) as client:
        finish_errand("--url", str(client.base_url))
    assert "Bearer unused" in headers
    assert not [value for value in headers if agents.REAL_KEY in value]
