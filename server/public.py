"""The public function. Its keywords are the fields of the groups in options/."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..options.hardware import Hardware
from ..options.keywords import calls
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from ..report import Reporter
from .serving import serve_model


@calls(serve_model)
def serve(
    path: str | Path | Sequence[str | Path],
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    api_key: str | None = None,
    no_api_key: bool = False,
    cors_origins: Sequence[str] = (),
    allowed_hosts: Sequence[str] = (),
    alias: str | Sequence[str] | None = None,
    config: str | Path | None = None,
    models_dirs: Sequence[str | Path] = (),
    pooling: str | None = None,
    keep_alive: float | str | None = None,
    models_max: int = 4,
    page: bool = True,
    system: str | None = None,
    max_tokens: int | None = None,
    parallel: int = 4,
    max_queue: int = 64,
    max_body_size: int = 32_000_000,
    context: int | None = None,
    reply_limit: int | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    lookup: bool = True,
    spec_type: str = "auto",
    draft_model: str | Path | None = None,
    draft_max: int | None = None,
    mmproj: str | Path | None = None,
    vision: bool = True,
    image_max_tokens: int | None = None,
    lora: Sequence[str | Path] = (),
    lora_scaled: Sequence[str | tuple[str | Path, float]] = (),
    cache_dir: str | Path | None = None,
    cache_size: int | str = "20G",
    template: str | None = None,
    format: str | None = None,
    parse_special: bool = False,
    sampling: Sampling | None = None,
    thinking: Thinking | bool | str | None = None,
    template_arguments: Mapping[str, Any] | None = None,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    reporter: Reporter | None = None,
) -> None:
    """Serve a GGUF over OpenAI's, Anthropic's and Ollama's APIs, until SIGTERM, SIGHUP or `stop`.

    `path` may be a list of GGUFs, which load on demand. An empty list is the whole library.
    No config file is read unless `config` names one. A keyword at its default then yields to it.

    `on_ready` is called with the server's URL once it answers. Port 0 is any free one. `system`,
    `max_tokens`, `sampling`, `thinking` and `template_arguments` are defaults that a request can
    override. `template` is Jinja source that replaces the model's. docs/serve.md has the rest.

    It raises the process's limit on open files to 10,240, and gives new threads stacks of 16 MB.
    """
