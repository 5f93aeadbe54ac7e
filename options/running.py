"""The options of the verbs that load a model: its devices, its chat, and the server."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from ..report import OptionError, excerpt
from .checks import (
    MAX_THREADS,
    MAX_TOKENS,
    negative_is_none,
    parse_duration,
    parse_size,
    require_between,
    require_one_of,
)
from .declare import Flag, option, option_group, repeated, switch
from .drafts import MOST_GUESSES, SOURCES, draft_sources
from .hardware import DEFAULT_HARDWARE, Hardware
from .sampling import Sampling
from .thinking import Thinking

POOLINGS = ("none", "mean", "cls", "last")
"""In the order of llama.cpp's numbers for them."""
_HOST_NAME = re.compile(r"[\w.:-]+|\*")
GpuLayers = Annotated[
    int | None,
    Flag("-ngl --gpu-layers --n-gpu-layers N", "Layers on the GPU. Default: as many as fit."),
]
SystemMessage = Annotated[
    str | None, Flag("--system -sys --system-prompt TEXT", "A system message.")
]
ConfigPath = Annotated[
    Path | None,
    Flag(
        "--config FILE",
        "Settings for each model. Default: ~/.config/glmtool/config.toml.",
        environment="GLMTOOL_CONFIG",
    ),
]
MaxTokens = Annotated[
    int | None,
    Flag(
        "-n --predict --n-predict N",
        "The most tokens in a reply. -1: no limit.",
        parse=negative_is_none,
        typed_default=-1,
    ),
]


@option_group
class DeviceOptions:
    """The cores and GPUs that run a model."""

    threads: int | None = option(
        "-t --threads N", "CPU threads. Default: one for each physical core."
    )
    gpu_layers: GpuLayers = None
    hardware: Hardware = DEFAULT_HARDWARE

    def __post_init__(self) -> None:
        require_between("The number of threads", self.threads, 1, MAX_THREADS)
        if self.hardware.require_gpu and self.gpu_layers == 0:
            raise OptionError("--require-gpu and -ngl 0 contradict each other.", "Leave one out.")


@option_group
class ChatOptions:
    """How a model is set up to hold conversations."""

    context: int | None = option(
        "-c --ctx-size N",
        "Context in tokens. 0: the model's maximum. Default: what fits, up to 32768.",
    )
    reply_limit: int | None = option(
        "--reply-limit N", "The most tokens in any reply, whatever its request asks for."
    )
    lookup: bool = switch("--no-lookup", "Do not draft tokens from the context.", default=True)
    spec_type: str = option(
        "--spec-type KIND",
        f"Where drafts come from: {', '.join(SOURCES)}. lookup,mtp and lookup,draft use both.",
        default="auto",
    )
    draft_model: str | Path | None = option(
        "-md --model-draft --spec-draft-model MODEL", "A small model or an MTP layer that drafts."
    )
    draft_max: int | None = option(
        "--spec-draft-n-max --draft-max N",
        "The most tokens in a draft. Default: chosen from measured speed, up to 15.",
    )
    mmproj: str | Path | None = option(
        "-mm --mmproj FILE", "The projector, for images. Default: the model's own, if found."
    )
    vision: bool = switch("--no-mmproj", "Use no projector, even if one is found.", default=True)
    image_max_tokens: int | None = option(
        "--image-max-tokens N", "Scale an image down to this many tokens."
    )
    lora: Sequence[str | Path] = repeated("--lora FILE", "Apply this adapter's GGUF.")
    lora_scaled: Sequence[str | tuple[str | Path, float]] = repeated(
        "--lora-scaled FILE:SCALE", "Apply an adapter at this strength."
    )
    cache_dir: Path | None = option(
        "--cache-dir DIR", "Keep the cache here too, so that it survives a restart.", writes=True
    )
    cache_size: int | str = option(
        "--cache-size SIZE", "The most that --cache-dir may hold.", default="20G"
    )
    template: str | None = None
    """Jinja source. The command line reads it from --chat-template-file."""
    format: str | None = option(
        "--format NAME", "How replies are marked up. Default: learnt from the template."
    )
    parse_special: bool = switch(
        "--parse-special", "Let a message's text become role and markup tokens."
    )

    def __post_init__(self) -> None:
        require_between("The context", self.context, 0, MAX_TOKENS)
        require_between("--reply-limit", self.reply_limit, 1, MAX_TOKENS)
        require_between("The length of a draft", self.draft_max, 0, MOST_GUESSES)
        require_between("--cache-size", self.cache_bytes, 1, 1 << 62)
        require_between("--image-max-tokens", self.image_max_tokens, 16, 1 << 16)
        if self.mmproj and not self.vision:
            raise OptionError("--mmproj and --no-mmproj contradict each other.", "Leave one out.")
        _ = self.adapters
        sources = draft_sources(self.spec_type)
        if "lookup" in sources and not self.lookup:
            raise OptionError(
                "--no-lookup and --spec-type contradict each other.", "Leave one out."
            )
        if "draft" in sources and not self.draft_model:
            raise OptionError("--spec-type draft needs a small model.", "Name one with -md.")
        if self.draft_model and not sources & {"auto", "draft", "mtp", "none"}:
            raise OptionError(f"--spec-type {self.spec_type} would not use -md.", "Leave one out.")

    @property
    def adapters(self) -> list[tuple[str | Path, float]]:
        """Each adapter, with its scale."""
        return [*((name, 1.0) for name in self.lora), *map(_with_scale, self.lora_scaled)]

    @property
    def finds_projector(self) -> bool:
        return self.vision and not self.mmproj

    @property
    def cache_bytes(self) -> int:
        return parse_size("--cache-size", self.cache_size)


@option_group
class ServerOptions:
    """Where the server listens, whom it admits, and how much work it takes at once."""

    host: str = option("--host ADDRESS", "Where to listen.", default="127.0.0.1")
    port: int = option("--port N", "The port to listen on. 0: any that is free.", default=8080)
    api_key: str | None = option(
        "--api-key KEY", "Require this key.", environment="GLMTOOL_API_KEY"
    )
    no_api_key: bool = switch(
        "--no-api-key", "Listen beyond this machine without a key, open to anyone."
    )
    cors_origins: Sequence[str] = repeated(
        "--cors-origin ORIGIN", "Let web pages from this origin use the server."
    )
    allowed_hosts: Sequence[str] = repeated(
        "--allow-host NAME", "Answer to this host name, besides localhost. *: any."
    )
    alias: str | Sequence[str] | None = repeated(
        "-a --alias NAME",
        "Another name for a model: NAME=MODEL, or one NAME for each in turn.",
        default=None,
    )
    models_dirs: Sequence[Path] = repeated(
        "--models-dir DIR", "Serve the GGUFs in this folder too, with the library."
    )
    models_max: int = option(
        "--models-max N", "The most models in memory at once. 0: all that fit.", default=4
    )
    page: bool = switch("--no-page --no-webui", "Serve no web page at /.", default=True)
    max_queue: int = option("--max-queue N", "Requests that may wait. More get 429.", default=64)
    max_body_size: int = option(
        "--max-body-size N",
        "The largest request, in MB. A larger one gets 413.",
        default=32_000_000,
        parse=lambda mb: mb * 10**6,
        typed_default=32,
    )

    def __post_init__(self) -> None:
        require_between("The port", self.port, 0, 65535)
        require_between("The queue's length", self.max_queue, 0, 1 << 20)
        require_between("The limit on a body's size", self.max_body_size, 1, 1 << 32)
        require_between("--models-max", self.models_max, 0, 1 << 20)
        if self.api_key is not None and not self.api_key.strip():
            raise OptionError("The API key is empty.", "Give one, or leave the option out.")
        if self.api_key and self.no_api_key:
            raise OptionError("--api-key and --no-api-key contradict each other.", "Leave one out.")
        if any("\0" in str(folder) for folder in self.models_dirs):
            raise OptionError("--models-dir has a NUL character, which no path can have.")
        for name in ("cors_origins", "allowed_hosts", "alias"):
            if isinstance(value := getattr(self, name), str):  # one value, and not its letters
                object.__setattr__(self, name, (value,))
        for given in self.allowed_hosts:
            if not _HOST_NAME.fullmatch(host_name(given)):
                raise OptionError(
                    f"--allow-host takes one name, or * for any, and got {excerpt(given)}.",
                    "Repeat the option for more names.",
                )


@option_group
class ServingOptions:
    """How a server holds one model, and what that model's requests get by default."""

    keep_alive: float | str | None = option(
        "--keep-alive TIME",
        "Unload a model that is idle for so long, such as 90s or 2h. -1: never. "
        "Default: 15m, or never if one model is named.",
    )
    system: SystemMessage = None
    max_tokens: MaxTokens = None
    parallel: int = option("-np --parallel N", "Requests decoded at once.", default=4)
    pooling: str | None = option(
        "--pooling KIND",
        "How to pool embeddings: mean, cls or last. none: write text. Default: the model's.",
    )

    def __post_init__(self) -> None:
        require_between("The number of parallel requests", self.parallel, 1, 128)
        require_between("The number of tokens to write", self.max_tokens, 0, MAX_TOKENS)
        require_one_of("--pooling", self.pooling or "none", POOLINGS)
        _ = self.idle_seconds(stays=True)

    def idle_seconds(self, *, stays: bool) -> float:
        """Return --keep-alive in seconds. With `stays`, its default is for ever."""
        usual = -1 if stays else "15m"
        return parse_duration("--keep-alive", usual if self.keep_alive is None else self.keep_alive)


@option_group
class ModelSettings:
    """All the options that each of a server's models may have for itself."""

    options: ChatOptions
    devices: DeviceOptions
    serving: ServingOptions
    sampling: Sampling
    thinking: Thinking
    template_arguments: Mapping[str, Any] = field(default_factory=dict)


def _with_scale(given: str | tuple[str | Path, float]) -> tuple[str | Path, float]:
    name, scale = given.rpartition(":")[::2] if isinstance(given, str) else given
    with suppress(ValueError):
        if name and math.isfinite(float(scale)):
            return name, float(scale)
    raise OptionError(
        f"--lora-scaled takes FILE:SCALE, such as a.gguf:0.5, and got {excerpt(given)}."
    )


def host_name(address: str) -> str:
    """Return the lower-case name in a URL or a Host header. It is empty if there is none."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return ""
    return (name or "").removesuffix(".")
