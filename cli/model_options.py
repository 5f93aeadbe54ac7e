"""The options of every verb that runs a model, and the GGUF that its name stands for."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..report import GlmtoolError, Reporter

if TYPE_CHECKING:
    from ..chat import Thinking


def number(*names: str, help: str) -> Any:
    return Option(*names, metavar="N", help=help)


ModelName = Annotated[
    str | None,
    Argument(
        metavar="MODEL", help="A GGUF, owner/repo:Q4_K_M, or a folder or Hub id to convert once."
    ),
]
ModelOption = Annotated[
    str | None, Option("-m", "--model", metavar="MODEL", help="The same, as in llama.cpp.")
]
TemplateFile = Annotated[
    Path | None,
    Option(
        "--chat-template-file",
        metavar="FILE",
        help="A Jinja template to use instead of the model's.",
    ),
]
FormatName = Annotated[
    str | None,
    Option("--format", metavar="NAME", help="How replies are marked up. Default: by the template."),
]
ParseSpecial = Annotated[
    bool, Option("--parse-special", help="Let a message's text become role and markup tokens.")
]
ContextSize = Annotated[
    int | None,
    number("-c", "--ctx-size", help="Context in tokens. 0: the model's. Default: what fits."),
]
Threads = Annotated[
    int | None, number("-t", "--threads", help="Default: one for each physical core.")
]
GpuLayers = Annotated[
    int | None,
    number("-ngl", "--gpu-layers", "--n-gpu-layers", help="Layers on the GPU. Default: what fits."),
]
Lookup = Annotated[
    bool, Option("--lookup/--no-lookup", help="Draft tokens from the context, to quote it faster.")
]
ChunkSize = Annotated[int | None, number("-c", "--ctx-size", help="Tokens a chunk. Default: 512.")]
Chunks = Annotated[
    int | None, number("--chunks", help="The most to run. Default: all of the text.")
]
MeasuredText = Annotated[
    Path | None,
    Option("-f", "--text", metavar="FILE", help="To measure on. Default: a short built-in one."),
]
MaxKl = Annotated[float | None, number("--max-kl", help="Fail above this KL divergence.")]
Think = Annotated[
    bool | None, Option("--think/--no-think", help="Default: the template's own choice.")
]
ReasoningEffort = Annotated[
    str | None,
    Option("--reasoning-effort", metavar="LEVEL", help="For the template, such as low or high."),
]
ThinkingBudget = Annotated[
    int,
    number(
        "--thinking-budget",
        "--reasoning-budget",
        help="Most reasoning tokens. 0: off. -1: no limit.",
    ),
]
WrapUp = Annotated[
    str,
    Option(
        "--wrap-up",
        "--reasoning-budget-message",
        metavar="TEXT",
        help="Written at the end of a thought that the budget ends.",
    ),
]
PreserveThinking = Annotated[
    bool, Option("--preserve-thinking", help="Keep the thoughts of earlier turns in the prompt.")
]
TemplateArguments = Annotated[
    str | None,
    Option(
        "--chat-template-kwargs", metavar="JSON", help="An object of variables for the template."
    ),
]
Temperature = Annotated[
    float | None, number("--temp", "--temperature", help="0 picks the likeliest token.")
]
TopK = Annotated[int | None, number("--top-k", help="Keep the N likeliest tokens. 0: all.")]
TopP = Annotated[float | None, number("--top-p", help="Keep this much of the probability.")]
MinP = Annotated[float | None, number("--min-p", help="Drop tokens under N times the likeliest.")]
RepeatPenalty = Annotated[
    float | None, number("--repeat-penalty", help="On recent tokens. 1: off.")
]
PresencePenalty = Annotated[
    float | None, number("--presence-penalty", help="Once for a recent token.")
]


def thinking(
    enabled: bool | None, effort: str | None, budget: int, wrap_up: str, preserve: bool
) -> "Thinking":
    from ..chat import Thinking

    limit = None if budget < 0 else budget
    return Thinking(
        enabled=enabled, effort=effort, budget=limit, wrap_up=wrap_up, preserve=preserve
    )


def short_name(name: str) -> str:
    return Path(name).absolute().name.removesuffix(".gguf")


def one_model(verb: str, argument: str | None, option: str | None) -> str:
    name = argument or option
    if not name or (argument and option):
        raise GlmtoolError(f"Name one model: glmtool {verb} MODEL, or -m MODEL.")
    return name


def gguf_path(name: str, revision: str | None, reporter: Reporter) -> Path:
    from ..storage.hub_gguf import fetch_hub_gguf, names_hub_gguf

    path = Path(name).expanduser()
    if names_hub_gguf(name) and not path.exists():
        return fetch_hub_gguf(name, revision, reporter)
    if path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir()):
        if revision is not None:
            raise GlmtoolError(f"{name} is a file, and --revision applies to Hub ids only.")
        return path
    from ..convert import cached_conversion

    try:
        return cached_conversion(name, revision=revision, reporter=reporter)
    except GlmtoolError as error:
        if not re.search(r" --(?!revision)\w", str(error)):
            raise
        raise GlmtoolError(f"{error} That is an option of `glmtool convert`.") from error
