"""glmtool chat"""

import fcntl
import re
import sys
import termios
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..report import GlmtoolError, Reporter, human_size
from .verb import Debug, Revision, running

_MAX_PIPED = 32_000_000


def _number(*names: str, help: str) -> Any:
    return Option(*names, metavar="N", help=help)


def chat(
    model: Annotated[
        str | None,
        Argument(metavar="MODEL", help="A GGUF, or a folder or Hub id that is converted once."),
    ] = None,
    model_option: Annotated[
        str | None, Option("-m", "--model", metavar="MODEL", help="The same, as in llama.cpp.")
    ] = None,
    prompt: Annotated[
        str | None, Option("-p", "--prompt", metavar="TEXT", help="Answer this, and exit.")
    ] = None,
    system: Annotated[
        str | None,
        Option("--system", "-sys", "--system-prompt", metavar="TEXT", help="A system message."),
    ] = None,
    chat_template_file: Annotated[
        Path | None, Option(metavar="FILE", help="A Jinja template to use instead of the model's.")
    ] = None,
    revision: Revision = None,
    context: Annotated[
        int | None,
        _number("-c", "--ctx-size", help="Context in tokens. 0: the model's. Default: what fits."),
    ] = None,
    max_tokens: Annotated[
        int, _number("-n", "--predict", "--n-predict", help="Most tokens a reply. -1: no limit.")
    ] = -1,
    threads: Annotated[
        int | None, _number("-t", "--threads", help="Default: one for each physical core.")
    ] = None,
    gpu_layers: Annotated[
        int | None,
        _number("-ngl", "--gpu-layers", "--n-gpu-layers", help="Layers on the GPU. Default: all."),
    ] = None,
    temperature: Annotated[
        float | None, _number("--temp", "--temperature", help="0 picks the likeliest token.")
    ] = None,
    top_k: Annotated[int | None, _number(help="Keep the N likeliest tokens. 0: all.")] = None,
    top_p: Annotated[float | None, _number(help="Keep this much of the probability.")] = None,
    min_p: Annotated[float | None, _number(help="Drop tokens under N times the likeliest.")] = None,
    typical_p: Annotated[
        float | None, _number("--typical", "--typical-p", help="Locally typical sampling. 1: off.")
    ] = None,
    repeat_penalty: Annotated[float | None, _number(help="On recent tokens. 1: off.")] = None,
    repeat_last_n: Annotated[
        int | None, _number(help="How far back the penalties look. -1: the whole context.")
    ] = None,
    presence_penalty: Annotated[float | None, _number(help="Once for a recent token.")] = None,
    frequency_penalty: Annotated[float | None, _number(help="For each recent use.")] = None,
    seed: Annotated[int | None, _number("-s", "--seed", help="Default: random.")] = None,
    debug: Debug = False,
) -> None:
    """Chat with a model, or get one answer with -p or piped input.

    Sampling defaults are the model's own, or else llama.cpp's.
    """
    with running(debug) as terminal:
        from ..chat import Chat, Sampling
        from ..markup.template import read_template_file
        from .conversation import Conversation

        name = model or model_option
        if not name or (model and model_option):
            raise GlmtoolError("Name one model: glmtool chat MODEL, or -m MODEL.")
        sampling = Sampling(
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            typical_p=typical_p,
            repeat_penalty=repeat_penalty,
            repeat_last_n=repeat_last_n,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            seed=seed,
        )
        template = read_template_file(chat_template_file) if chat_template_file else None
        if not (sys.stdin and sys.stdin.isatty()):
            if prompt is None:
                prompt = _read_piped()
            elif _input_is_waiting():
                terminal.warning("Piped input is not read with -p. Put all of the text in one.")
        with Chat(
            _gguf_path(name, revision, terminal),
            context=context,
            threads=threads,
            gpu_layers=gpu_layers,
            template=template,
            reporter=terminal,
        ) as loaded:
            limit = None if max_tokens < 0 else max_tokens
            conversation = Conversation(loaded, system, sampling, limit, terminal)
            if prompt is not None:
                conversation.answer(prompt)
            else:
                from .interactive import converse

                converse(conversation, terminal)


def _gguf_path(name: str, revision: str | None, reporter: Reporter) -> Path:
    path = Path(name).expanduser()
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


def _read_piped() -> str:
    from ..storage.source import decode_text

    data = sys.stdin.buffer.read(_MAX_PIPED + 1) if sys.stdin else b""
    if len(data) > _MAX_PIPED:
        raise GlmtoolError(f"The piped input is over the limit of {human_size(_MAX_PIPED)}.")
    text = decode_text(data, "The piped input").removesuffix("\n")
    if not text.strip():
        raise GlmtoolError("There is no prompt. Give one with -p, pipe one in, or use a terminal.")
    return text


def _input_is_waiting() -> bool:
    """Asked, not read: in a script, stdin may never end, or may belong to a loop around us."""
    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
