"""glmtool serve"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ..audit.workers import start_workers
from ..options.declare import Flag
from ..options.running import ChatOptions, DeviceOptions, ServerOptions
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from .models import NamedModel, TemplateFlags, runnable_model, with_draft_path
from .terminal import Terminal, write_result

_MoreModels = Annotated[
    Sequence[str], Flag("[MORE]...", "More models. A request's `model` chooses.", repeats=True)
]


def serve(
    terminal: Terminal,
    named: NamedModel,
    server: ServerOptions,
    thinking: Thinking,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    more: _MoreModels = (),
) -> None:
    """Serve models to coding agents, over OpenAI's and Anthropic's APIs, and on a web page.

    With no MODEL it serves the whole library. It prints its URL when it is ready. -n, --system and
    the options for thinking and sampling are defaults, which a request can override.
    """
    start_workers()
    from ..agents.records import ServerRecord, recorded
    from ..library.resolve import path_of
    from ..server.serving import require_servable, serve_model

    options, arguments = template.applied_to(options), template.arguments()
    names = _models_among([named.name("serve"), *more]) if named.is_given else []
    require_servable(server, options, len(names))
    if len(names) == 1 and not server.alias:
        file_name = Path(names[0].removesuffix("?download=true")).absolute().name
        server = replace(server, alias=file_name.removesuffix(".gguf"))
    sees = options.finds_projector
    models = [
        runnable_model(name, named.revision, terminal, mmproj=sees, context=options.context)
        for name in names
    ]

    def ready(url: str) -> None:
        files = [os.path.realpath(path_of(model)) for model in models]
        with suppress(OSError):  # with no home folder to write in, only `launch` misses it
            stack.enter_context(recorded(ServerRecord(url=url, files=files)))
        write_result(f"{url}\n")

    with ExitStack() as stack:
        serve_model(
            models,
            server,
            with_draft_path(options, terminal),
            devices,
            sampling,
            thinking,
            arguments,
            on_ready=ready,
            reporter=terminal,
        )


def _models_among(names: list[str]) -> list[str]:
    """Leave out the projectors, imatrices and later shards that a shell's *.gguf gives."""
    from ..model.projector import is_model_name

    models = [name for name in names if not Path(name).is_file() or is_model_name(Path(name).name)]
    return models or names
