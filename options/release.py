"""The options of `release`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ..report import OptionError, excerpt
from .audit import StepOptions
from .checks import require_one_of, size_as_name
from .convert import ContentOptions, OllamaTemplate, Requantize, SourceOptions, TypeOptions
from .declare import Flag, option, option_group, repeated, switch
from .measure import MaxKl, TextOptions
from .output import ShardOptions
from .search import SearchOptions

LADDER = "q8_0,q6_k,q5_k_m,q4_k_m"
SHARD_SIZE = "48G"  # the Hub has refused files over 50 GB
RELATIONS = ("quantized", "finetune", "merge", "adapter")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_REPOSITORY = re.compile(
    r"(?:(?i:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)(?!datasets/|spaces/))?"
    rf"(?!(?:huggingface|hf)\.co/)({_HUB_ID.pattern})(?:/tree/main)?/?",
    re.ASCII,
)


@option_group
class ReleaseSource(SourceOptions):
    """What a release is made from."""

    source: Annotated[
        str | Path, Flag("SOURCE", "A checkpoint, a LoRA adapter or a GGUF, here or on the Hub.")
    ]


@option_group
class ReleaseTypes(TypeOptions):
    """A release's ladder of types."""

    outtype: str | Sequence[str] | None = repeated(
        "--outtype TYPES", f"The types to release. Default: {LADDER}.", default=None
    )

    def or_the_usual(self) -> TypeOptions:
        is_named = self.outtype or self.recipe or self.target_size or self.target_bpw
        return self if is_named else replace(self, outtype=LADDER)


@option_group
class ReleaseShards(ShardOptions):
    """Shards that the Hub takes."""

    split_max_size: int | str | None = option(
        "--split-max-size SIZE", "The largest shard.", default=SHARD_SIZE
    )


def _parse_limits(texts: Sequence[str]) -> dict[str, float]:
    pairs = [each.partition("=")[::2] for text in texts for each in text.split(",")]
    try:
        return {name.strip(): float(limit) for name, limit in pairs}
    except ValueError:
        raise OptionError(
            f"--max-kl-for takes NAME=N, such as q4_k_m=0.05, and got {excerpt(','.join(texts))}."
        ) from None


def is_name_of(given: str, output: str) -> bool:
    """Tell whether a user means this output. A target's size is enough: 14G for 14GB-Q3_K_M."""
    output = output.lower()
    return given.lower() == output or size_as_name(given).lower() == output.rpartition("-")[0]


@option_group
class Limits:
    """How far each output may diverge from the baseline."""

    max_kl: MaxKl = None
    max_kl_for: Mapping[str, float] | None = repeated(
        "--max-kl-for NAME=N",
        "The limit on KL divergence for one type, as in q4_k_m=0.05.",
        default=None,
        parse=_parse_limits,
    )

    def __post_init__(self) -> None:
        if any(map(math.isnan, [self.max_kl or 0, *(self.max_kl_for or {}).values()])):
            raise OptionError("A limit on the KL divergence must be a number.")

    def of(self, output: str) -> float | None:
        own = (limit for name, limit in (self.max_kl_for or {}).items() if is_name_of(name, output))
        return next(own, self.max_kl)


@option_group
class RivalOptions:
    """The files that a release's card compares it with."""

    against: Sequence[str | Path] = repeated(
        "--against FILE", "Also measure this GGUF, here or on the Hub, for the card."
    )
    stock: bool = switch(
        "--no-stock", "Do not compare improved types with llama-quantize's own.", default=True
    )

    @property
    def given(self) -> list[str | Path]:
        return list(dict.fromkeys(self.against))


@option_group
class Publishing:
    """How a release is described, and where it goes."""

    repository: str | None = option(
        "--repo ID", "Its repository on the Hub, for the files' names, the card and the upload."
    )
    base_model: str | None = option(
        "--base-model ID", "The Hub id of the source, if that is a local copy."
    )
    base_model_relation: str | None = option(
        "--base-model-relation KIND", f"What it is to its base model: {', '.join(RELATIONS)}."
    )
    card_template: Path | None = option(
        "--card-template FILE", "A Jinja template for the card's text."
    )
    ollama_template: OllamaTemplate = False
    upload: bool = switch("--upload", "Send it to --repo once it has passed.")
    private: bool = switch("--private", "Upload only to a private repository.")

    def __post_init__(self) -> None:
        if self.repository and not self.hub_id:
            raise OptionError(
                f"--repo takes OWNER/NAME or a model's link, and got {excerpt(self.repository)}.",
                "To name only the files, give --model-name.",
            )
        if self.upload and not self.hub_id:
            raise OptionError("--upload needs a repository.", "Name it with --repo OWNER/NAME.")
        if self.private and not self.upload:
            raise OptionError("--private is for --upload.")
        if self.base_model and not _HUB_ID.fullmatch(self.base_model):
            raise OptionError(f"--base-model takes OWNER/NAME, and got {excerpt(self.base_model)}.")
        if self.base_model_relation:
            require_one_of("--base-model-relation", self.base_model_relation, RELATIONS)

    @property
    def hub_id(self) -> str | None:
        """The repository as OWNER/NAME, even if it was given as a link."""
        found = _REPOSITORY.fullmatch((self.repository or "").strip())
        return found and found[1]


@option_group
class ReleaseOptions:
    """What a release is made from, which types it has, and the limits that they must meet."""

    origin: ReleaseSource
    folder: Annotated[Path, Flag("DIR", "Where the release goes.", writes=True)]
    types: ReleaseTypes
    baseline: str | None = option(
        "--baseline TYPE", "The type to measure against. Default: the source's."
    )
    allow_requantize: Requantize = False
    content: ContentOptions
    search: SearchOptions
    use_imatrix: bool = switch(
        "--no-imatrix", "Make no importance matrix: faster, and a little worse.", default=True
    )
    evaluation: TextOptions
    limits: Limits
    steps: StepOptions
    rivals: RivalOptions
    shards: ReleaseShards
    publishing: Publishing
    dry_run: bool = switch("--dry-run", "Do the early checks, and give the files, sizes and time.")
    force: bool = switch("--force", "Replace files that exist, and remove the types not named.")

    def __post_init__(self) -> None:
        if self.content.vocab_only:
            raise OptionError("A release needs its weights.", "Leave out --vocab-only.")
        if not self.use_imatrix and (
            self.search.calibrate or self.types.imatrix or self.types.best
        ):
            raise OptionError(
                "--no-imatrix contradicts --calibrate, --imatrix and --best.", "Leave one out."
            )
