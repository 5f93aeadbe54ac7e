"""Each agent's settings, as a shell, a TOML parser and a JSON parser read them."""

import json
import subprocess
import tomllib
from importlib import import_module

import pytest

from glmtool.agents.settings import AGENTS, ServedModel, invocation
from glmtool.report import GlmtoolError
from tests.support.agents import REAL_KEY, vendors_variables
from tests.support.real import ROOT

NAME = "a 'b' \"c\" $(d) \\ 模型😀\x7f\n{file:e}"
MODEL = ServedModel(url="http://127.0.0.1:1", name=NAME, context=65536, has_key=True)


def run(agent, **environment):
    return invocation(AGENTS[agent], MODEL, "secret", ["last"], environment)


def test_a_models_name_stays_text():
    script = 'claude() { printf %s "$ANTHROPIC_MODEL"; }\n' + AGENTS["claude"].snippet(MODEL)
    assert subprocess.check_output(["sh", "-c", script], encoding="utf-8") == NAME
    pasted = tomllib.loads(AGENTS["codex"].snippet(MODEL))
    assert pasted["model"] == NAME
    assert tomllib.loads("\n".join(run("codex").arguments[1::2])) == pasted
    passed = run("opencode").environment["OPENCODE_CONFIG_CONTENT"]
    for text in (passed, AGENTS["opencode"].snippet(MODEL)):
        assert json.loads(text)["model"] == f"glmtool/{NAME}"
        assert "{file:" not in text


@pytest.mark.parametrize("agent", AGENTS)
def test_the_key_is_in_no_argument_and_no_proxy_is_used(agent):
    arguments, environment = run(agent, no_proxy="a", NO_PROXY="b", OTHER="kept")
    assert arguments[-1] == "last" and "secret" not in str(arguments)
    assert (environment["GLMTOOL_API_KEY"], environment["OTHER"]) == ("secret", "kept")
    assert environment["no_proxy"] == environment["NO_PROXY"] == "a,b,127.0.0.1"


def test_claude_code_gets_none_of_the_users_keys_or_providers():
    environment = run("claude", **vendors_variables("http://127.0.0.1:2")).environment
    assert {name for name, value in environment.items() if REAL_KEY in value} == {
        *("OPENAI_API_KEY", "CODEX_API_KEY")  # it sends these nowhere, and its tools may need them
    }
    assert "CLAUDE_CODE_USE_BEDROCK" not in environment
    assert environment["ANTHROPIC_BASE_URL"] == MODEL.url


def test_opencode_keeps_the_rest_of_the_users_inline_config():
    theirs = {"model": "vendor/x", "agent": {"build": {"permission": {"bash": "deny"}}}}
    environment = run("opencode", OPENCODE_CONFIG_CONTENT=json.dumps(theirs)).environment
    config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert config["agent"]["build"] == {"permission": {"bash": "deny"}, "model": f"glmtool/{NAME}"}
    with pytest.raises(GlmtoolError):
        run("opencode", OPENCODE_CONFIG_CONTENT="{")


def test_the_manual_shows_these_settings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "lib")
    writer = import_module("agent_reference")
    assert writer.PAGE.read_text() == writer.reference()
    assert all(agent.snippet(writer.EXAMPLE) in writer.reference() for agent in AGENTS.values())
