"""What each coding agent must be told. `launch`, the web page and the manual all read this."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..options.running import host_name
from ..storage.json_text import parse_object

AGENT_CONTEXT = 65536
"""The least that suits an agent. Its first prompt alone takes about 10,000 tokens."""
KEY_VARIABLE = "GLMTOOL_API_KEY"
NO_KEY = "unused"
_PROVIDER = "glmtool"
_MOST_OUTPUT = 32000
_PATIENCE_MS = 3_600_000  # a long prompt takes many minutes where the experts are on a CPU

Environment = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ServedModel:
    """A model, and the server at which an agent reaches it."""

    url: str
    """Without /v1."""
    name: str
    context: int
    sees: bool = False
    has_key: bool = False
    """True if the agent must send the key in KEY_VARIABLE."""

    @property
    def output(self) -> int:
        """The most tokens in a reply. An agent keeps that many free, and compacts sooner."""
        return min(self.context // 4, _MOST_OUTPUT)


class Invocation(NamedTuple):
    """The arguments and the whole environment of an agent's process."""

    arguments: list[str]
    environment: Environment


@dataclass(frozen=True)
class Agent:
    """A coding agent that `launch` can run."""

    title: str
    package: str
    """Its makers' own, on npm."""
    place: str
    """Where its `snippet` is pasted."""
    snippet: Callable[[ServedModel], str]
    invocation: Callable[[ServedModel, Sequence[str], Environment], Invocation]
    """Adds our settings to the user's arguments and environment."""
    read_environment: Callable[[Environment], object] = dict
    """Raises the error that `invocation` would for the user's variables, and needs no model."""


def invocation(
    agent: Agent, model: ServedModel, key: str | None, arguments: Sequence[str], user: Environment
) -> Invocation:
    """Return how to run an agent on a model, whatever provider its own settings choose.

    The key travels in the environment, since other users can read a process's arguments.
    """
    listed = (each for name in ("no_proxy", "NO_PROXY") for each in user.get(name, "").split(","))
    hosts = dict.fromkeys(filter(None, (*listed, host_name(model.url))))
    direct = "*" if "*" in hosts else ",".join(hosts)  # or a proxy would get the prompts
    ours = {KEY_VARIABLE: key or NO_KEY, "no_proxy": direct, "NO_PROXY": direct}
    return agent.invocation(model, arguments, {**user, **ours})


# Claude Code

# These choose a provider or carry a credential.
_CLAUDE_ROUTING = re.compile(
    r"ANTHROPIC_.*|CLAUDE_CODE_(OAUTH_.*|API_KEY_.*|HOST_(AUTH|CREDS)_.*"
    r"|USE_(ANTHROPIC_.*|BEDROCK|FOUNDRY|GATEWAY.*|MANTLE|VERTEX))"
)
_NO_SEARCH = "--disallowedTools=WebSearch"  # only Anthropic's servers can search


def _claude_variables(model: ServedModel) -> dict[str, str]:
    tiers = (f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS"))
    return {
        "ANTHROPIC_BASE_URL": model.url,
        **dict.fromkeys(("ANTHROPIC_MODEL", *tiers, "CLAUDE_CODE_SUBAGENT_MODEL"), model.name),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.output),
        "API_TIMEOUT_MS": str(_PATIENCE_MS),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Without this, a provider in settings.json overrides all of the above.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
    }


def _claude_snippet(model: ServedModel) -> str:
    values = {name: shlex.quote(value) for name, value in _claude_variables(model).items()}
    values["ANTHROPIC_AUTH_TOKEN"] = f'"${KEY_VARIABLE}"' if model.has_key else NO_KEY
    exports = (f"export {name}={value}" for name, value in values.items())
    return "\n".join(["unset ANTHROPIC_API_KEY", *exports, f"claude {_NO_SEARCH}"])


def _claude(model: ServedModel, arguments: Sequence[str], user: Environment) -> Invocation:
    kept = {name: value for name, value in user.items() if not _CLAUDE_ROUTING.fullmatch(name)}
    # A background session would outlive the server, under a supervisor that we did not start.
    ours = _claude_variables(model) | {"CLAUDE_CODE_DISABLE_AGENT_VIEW": "1"}
    settings = {
        # settings.json also overrides the limits and the proxy's exceptions, and this overrides it.
        "env": ours | {name: user[name] for name in ("no_proxy", "NO_PROXY")},
        "disableAutoMode": "disable",  # its check of each call is made for Anthropic's models
    }
    return Invocation(
        ["--settings", json.dumps(settings), _NO_SEARCH, *arguments],
        kept | ours | {"ANTHROPIC_AUTH_TOKEN": user[KEY_VARIABLE]},
    )


# Codex


def _codex_config(model: ServedModel) -> dict[str, Any]:
    provider = {"name": _PROVIDER, "base_url": f"{model.url}/v1", "wire_api": "responses"}
    key = {"env_key": KEY_VARIABLE} if model.has_key else {"experimental_bearer_token": NO_KEY}
    return {
        "model": model.name,
        "review_model": model.name,
        "model_provider": _PROVIDER,
        "model_context_window": model.context,
        "show_raw_agent_reasoning": True,
        "web_search": "disabled",
        "analytics": {"enabled": False},
        "model_providers": {_PROVIDER: provider | key},
    }


def _dotted_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Flatten a table into TOML's dotted keys and values."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")
        else:  # TOML reads JSON's scalars, but not its surrogate pairs
            yield prefix + key, json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _codex_snippet(model: ServedModel) -> str:
    return "\n".join(map(" = ".join, _dotted_keys(_codex_config(model))))


def _codex(model: ServedModel, arguments: Sequence[str], user: Environment) -> Invocation:
    ours = [word for pair in _dotted_keys(_codex_config(model)) for word in ("-c", "=".join(pair))]
    return Invocation([*ours, *arguments], user)


# OpenCode

_OPENCODE_VARIABLE = "OPENCODE_CONFIG_CONTENT"  # it overrides the user's and the project's files
_OPENCODE_AGENTS = ("build", "plan", "general", "explore", "compaction", "title", "summary")


def _opencode_config(model: ServedModel) -> dict[str, Any]:
    described: dict[str, Any] = {"limit": {"context": model.context, "output": model.output}}
    if model.sees:
        described["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    key = f"{{env:{KEY_VARIABLE}}}" if model.has_key else NO_KEY
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model.url}/v1", "apiKey": key},
        "models": {model.name: described},
    }
    names = dict.fromkeys(("model", "small_model"), f"{_PROVIDER}/{model.name}")
    return {**names, "provider": {_PROVIDER: provider}}


def _opencode_json(config: Mapping[str, Any], model: ServedModel, indent: int | None) -> str:
    """Write a config. OpenCode would expand {file:PATH} in a model's name, so that is escaped."""
    name = json.dumps(model.name)[1:-1]
    text = json.dumps(config, indent=indent)
    return text.replace(name, re.sub(r"\{(?=env:|file:)", r"\\u007b", name))


def _opencode_snippet(model: ServedModel) -> str:
    return _opencode_json(_opencode_config(model), model, 2)


def _users_opencode_config(user: Environment) -> Mapping[str, Any]:
    return parse_object(user.get(_OPENCODE_VARIABLE) or "{}", _OPENCODE_VARIABLE)


def _opencode(model: ServedModel, arguments: Sequence[str], user: Environment) -> Invocation:
    ours = _opencode_config(model)
    ours |= {"enabled_providers": [_PROVIDER], "disabled_providers": [], "share": "disabled"}
    ours["agent"] = {name: {"model": ours["model"]} for name in _OPENCODE_AGENTS}
    theirs = _users_opencode_config(user)
    variables = {
        _OPENCODE_VARIABLE: _opencode_json(_merged(theirs, ours), model, None),
        "OPENCODE_AUTO_SHARE": "false",
    }
    return Invocation([*arguments], {**user, **variables})


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


AGENTS = {
    "claude": Agent(
        "Claude Code", "@anthropic-ai/claude-code", "a shell", _claude_snippet, _claude
    ),
    "codex": Agent(
        "Codex", "@openai/codex", "~/.codex/config.toml, at the top", _codex_snippet, _codex
    ),
    "opencode": Agent(
        "OpenCode",
        "opencode-ai",
        "opencode.json",
        _opencode_snippet,
        _opencode,
        _users_opencode_config,
    ),
}
"""Each under the name of its program."""
