"""glmtool serve"""

from dataclasses import replace
from pathlib import Path

from ..audit.workers import start_workers
from ..options.running import ChatOptions, DeviceOptions, ServerOptions
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from .models import NamedModel, TemplateFlags, gguf_path, with_draft_path
from .terminal import Terminal, write_result


def serve(
    terminal: Terminal,
    named: NamedModel,
    server: ServerOptions,
    thinking: Thinking,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
) -> None:
    """Serve a model to coding agents, over OpenAI's and Anthropic's APIs.

    It prints its URL when it is ready. The options for thinking and sampling are defaults, which a
    request can override.
    """
    start_workers()
    from ..server.serving import serve_model

    name, options, arguments = (
        named.name("serve"),
        template.applied_to(options),
        template.arguments(),
    )
    alias = server.alias or Path(name.removesuffix("?download=true")).absolute().name.removesuffix(
        ".gguf"
    )
    serve_model(
        gguf_path(name, named.revision, terminal, mmproj=options.finds_projector),
        replace(server, alias=alias),
        with_draft_path(options, terminal),
        devices,
        sampling,
        thinking,
        arguments,
        on_ready=lambda url: write_result(f"{url}\n"),
        reporter=terminal,
    )
