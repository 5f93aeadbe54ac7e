"""glmtool launch"""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from ..options.declare import Flag
from ..options.running import ChatOptions, ConfigPath, DeviceOptions
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from ..report import OptionError, SetupError, excerpt
from .configured import Given, typed_settings, use_config
from .models import TemplateFlags
from .terminal import Terminal
from .verb import PASSED_ON

if TYPE_CHECKING:
    from ..agents.settings import Agent

_AgentName = Annotated[str, Flag("AGENT", "claude, codex or opencode.")]
_Model = Annotated[
    str | None,
    Flag(
        "MODEL", "As for `serve`. Default: the one that is running, the default, or the only one."
    ),
]
_Arguments = Annotated[Sequence[str], Flag(PASSED_ON, "The agent's own, after --.", repeats=True)]
_Url = Annotated[
    str | None,
    Flag("--url URL", "Use the `glmtool serve` at this address, with the key in GLMTOOL_API_KEY."),
]


def launch(
    terminal: Terminal,
    given: Given,
    agent_name: _AgentName,
    thinking: Thinking,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    model: _Model = None,
    arguments: _Arguments = (),
    url: _Url = None,
    config: ConfigPath = None,
) -> None:
    """Run a coding agent on a model, which is pulled and served if need be.

    The agent's own settings are not changed, and its exit status is passed on. A server that
    `launch` starts stops with its last agent. Here -c defaults to 65536, --cache-dir to a folder in
    glmtool's cache, and --preserve-thinking is on.
    """
    import psutil

    from ..agents.foreground import run_in_foreground
    from ..agents.settings import AGENT_CONTEXT, invocation
    from .launch_choice import server_for

    agent, program = _installed(agent_name)
    # As the shell gave it, without our own limit on BLAS's threads.
    environment = psutil.Process().environ()
    agent.read_environment(environment)  # now, and not after a load that may take minutes
    use_config(config)
    with server_for(model, url, typed_settings(given), terminal) as (served, key):
        if served.context < AGENT_CONTEXT:
            terminal.warning(
                f"The context is {served.context:,} tokens, so {agent.title} will often run out. "
                f"Give the server -c {AGENT_CONTEXT} or more, if the model allows it."
            )
        words, environment = invocation(agent, served, key, arguments, environment)
        status = run_in_foreground([program, *words], environment)
    raise SystemExit(status)


def _installed(name: str) -> tuple["Agent", str]:
    """Return an agent, and the path of its program."""
    from ..agents.settings import AGENTS

    if not (agent := AGENTS.get(name)):
        raise OptionError(
            f"There is no agent {excerpt(name)}.", f"Name one of {', '.join(AGENTS)}."
        )
    if not (program := shutil.which(name)):
        raise SetupError(
            f"{agent.title} is not installed: there is no `{name}` on the PATH.",
            f"Run `npm install -g {agent.package}`.",
        )
    return agent, program
