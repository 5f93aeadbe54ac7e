"""The options of the verbs that load a model: its devices, its chat, and the server."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from ..report import OptionError, excerpt
from .checks import MAX_TOKENS, negative_is_none, parse_duration, parse_size, require_between
from .declare import Flag
from .drafts import MOST_GUESSES, SOURCES, draft_sources
from .hardware import DEFAULT_HARDWARE, Hardware

_MAX_THREADS = 512  # ggml's own limit
_HOST_NAME = re.compile(r"[\w.:-]+|\*")
GpuLayers = Annotated[
    int | None,
    Flag("-ngl --gpu-layers --n-gpu-layers N", "Layers on the GPU. Default: as many as fit."),
]
SystemMessage = Annotated[
    str | None, Flag("--system -sys --system-prompt TEXT", "A system message.")
]
MaxTokens = Annotated[
    int | None,
    Flag(
        "-n --predict --n-predict N",
        "The most tokens in a reply. -1: no limit.",
        parse=negative_is_none,
        default=-1,
    ),
]


@dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    """The cores and GPUs that run a model."""

    threads: Annotated[
        int | None, Flag("-t --threads N", "Default: one for each physical core.")
    ] = None
    gpu_layers: GpuLayers = None
    hardware: Hardware = DEFAULT_HARDWARE

    def __post_init__(self) -> None:
        require_between("The number of threads", self.threads, 1, _MAX_THREADS)
        if self.hardware.require_gpu and self.gpu_layers == 0:
            raise OptionError("--require-gpu and -ngl 0 contradict each other.", "Leave one out.")


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    """How a model is set up to hold conversations."""

    context: Annotated[
        int | None,
        Flag("-c --ctx-size N", "Context in tokens. 0: the model's. Default: what fits."),
    ] = None
    lookup: Annotated[bool, Flag("--no-lookup", "Do not draft tokens from the context.")] = True
    spec_type: Annotated[
        str,
        Flag("--spec-type KIND", f"Where drafts come from: {', '.join(SOURCES)}."),
    ] = "auto"
    draft_model: Annotated[
        str | Path | None,
        Flag(
            "-md --model-draft --spec-draft-model MODEL", "A small model that drafts for this one."
        ),
    ] = None
    draft_max: Annotated[
        int | None,
        Flag("--spec-draft-n-max --draft-max N", "The most tokens in a draft. Default: what pays."),
    ] = None
    mmproj: Annotated[
        str | Path | None,
        Flag("-mm --mmproj FILE", "The projector, for images. Default: the model's own, if found."),
    ] = None
    vision: Annotated[bool, Flag("--no-mmproj", "Use no projector, even if one is found.")] = True
    image_max_tokens: Annotated[
        int | None, Flag("--image-max-tokens N", "Scale an image down to this many tokens.")
    ] = None
    lora: Annotated[
        Sequence[str | Path], Flag("--lora FILE", "Apply this adapter's GGUF.", repeats=True)
    ] = ()
    lora_scaled: Annotated[
        Sequence[str | tuple[str | Path, float]],
        Flag("--lora-scaled FILE:SCALE", "Apply an adapter at this strength.", repeats=True),
    ] = ()
    cache_dir: Annotated[
        Path | None,
        Flag("--cache-dir DIR", "Keep conversations here, to resume them quickly.", writes=True),
    ] = None
    cache_size: Annotated[
        int | str, Flag("--cache-size SIZE", "The most that --cache-dir may hold.")
    ] = "20G"
    template: str | None = None
    """Jinja source. The command line reads it from --chat-template-file."""
    format: Annotated[
        str | None,
        Flag("--format NAME", "How replies are marked up. Default: learnt from the template."),
    ] = None
    parse_special: Annotated[
        bool, Flag("--parse-special", "Let a message's text become role and markup tokens.")
    ] = False

    def __post_init__(self) -> None:
        require_between("The context", self.context, 0, MAX_TOKENS)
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
        if self.draft_model and not sources & {"auto", "draft", "none"}:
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


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """Where the server listens, whom it admits, and how much work it takes at once."""

    host: Annotated[str, Flag("--host ADDRESS", "Where to listen.")] = "127.0.0.1"
    port: Annotated[int, Flag("--port N", "0: any that is free.")] = 8080
    api_key: Annotated[
        str | None, Flag("--api-key KEY", "Require this key.", environment="GLMTOOL_API_KEY")
    ] = None
    no_api_key: Annotated[
        bool, Flag("--no-api-key", "Listen beyond this machine without a key, open to anyone.")
    ] = False
    cors_origins: Annotated[
        Sequence[str],
        Flag("--cors-origin ORIGIN", "Let this origin's web pages call.", repeats=True),
    ] = ()
    allowed_hosts: Annotated[
        Sequence[str],
        Flag("--allow-host NAME", "Answer to this name, besides localhost. *: any.", repeats=True),
    ] = ()
    alias: Annotated[
        str | Sequence[str] | None,
        Flag("-a --alias NAME", "A model's name: the next one's, or NAME=MODEL.", repeats=True),
    ] = None
    keep_alive: Annotated[
        float | str | None,
        Flag(
            "--keep-alive TIME",
            "Unload a model that is idle for so long. -1: never. Default: 15m, or never for one.",
        ),
    ] = None
    models_max: Annotated[
        int, Flag("--models-max N", "The most models in memory at once. 0: all that fit.")
    ] = 4
    page: Annotated[bool, Flag("--no-page --no-webui", "Serve no web page at /.")] = True
    system: SystemMessage = None
    max_tokens: MaxTokens = None
    parallel: Annotated[int, Flag("-np --parallel N", "Requests decoded at once.")] = 4
    max_queue: Annotated[int, Flag("--max-queue N", "Requests that may wait. More get 429.")] = 64
    max_body_size: Annotated[
        int,
        Flag("--max-body-size N", "In MB. More gets 413.", parse=lambda mb: mb * 10**6, default=32),
    ] = 32_000_000

    def __post_init__(self) -> None:
        require_between("The port", self.port, 0, 65535)
        require_between("The number of parallel requests", self.parallel, 1, 128)
        require_between("The queue's length", self.max_queue, 0, 1 << 20)
        require_between("The limit on a body's size", self.max_body_size, 1, 1 << 32)
        require_between("--models-max", self.models_max, 0, 1 << 20)
        _ = self.idle_seconds(has_one_model=True)
        if self.api_key is not None and not self.api_key.strip():
            raise OptionError("The API key is empty.", "Give one, or leave the option out.")
        if self.api_key and self.no_api_key:
            raise OptionError("--api-key and --no-api-key contradict each other.", "Leave one out.")
        for field in ("cors_origins", "allowed_hosts", "alias"):
            if isinstance(value := getattr(self, field), str):  # one value, and not its letters
                object.__setattr__(self, field, (value,))
        for given in self.allowed_hosts:
            if not _HOST_NAME.fullmatch(host_name(given)):
                raise OptionError(
                    f"--allow-host takes one name, or * for any, and got {excerpt(given)}.",
                    "Repeat the option for more names.",
                )

    def idle_seconds(self, *, has_one_model: bool) -> float:
        usual = -1 if has_one_model else "15m"
        return parse_duration("--keep-alive", usual if self.keep_alive is None else self.keep_alive)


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
