"""The fields of manifest.json. scripts/write-docs copies them to docs/json.md."""

from typing import NotRequired, TypedDict

from ..audit.manifest_format import ListedFile
from ..audit.verification.behaviour import Behaviour
from ..convert.pruning import Pruning
from ..convert.targets import MixSearch
from ..measure.quality import Quality
from .usage import ModelUsage


class ManifestSource(TypedDict):
    """What a release was made from. A plain folder has no repository and no commit."""

    name: str
    repository: str | None
    commit: str | None


class ManifestOptions(TypedDict):
    """The options of a release's last run."""

    outtype: list[str]
    best: bool
    size_only: bool
    recipe: str | None
    """The recipe's text."""
    split_max_size: int | str | None
    no_tensor_first_split: bool
    max_kl: float | None
    max_kl_for: dict[str, float]
    overrule: list[str]


class TextHashes(TypedDict):
    """The files of a text."""

    text: str | None
    """The names of the text's files, joined by commas. None for a built-in text."""
    text_sha256: str | None


class ManifestEvaluation(TextHashes):
    """What the files were measured against, and on what text."""

    baseline: str | None
    chunk_size: int


class ManifestStopToken(TypedDict):
    """A token that ends a reply."""

    id: int
    text: str


class ManifestImatrix(TextHashes):
    """The importance matrix of a release's last run."""

    file: str
    sha256: str
    dataset: str | None
    chunks: int | None


class ManifestCalibration(TypedDict):
    """The text of one model's importance matrix, from that model's own keys."""

    dataset: str | None
    chunks: int | None
    is_released: bool
    """True if the release holds that very matrix."""


class ManifestStep(TypedDict):
    """One step of `verify`."""

    name: str
    verdict: str
    detail: str


class Measured(TypedDict):
    """A model's name, and what `verify` found in it."""

    name: str | None
    quality: Quality | None
    behaviour: Behaviour | None
    steps: list[ManifestStep]


class MemoryNeeds(TypedDict):
    """The memory in which the loader's plan holds a model."""

    memory: int
    """The least memory that holds it, at `memory_context`."""
    memory_by_context: dict[str, int]
    memory_with_experts_on_disk: int | None
    """None for a dense model."""


class ManifestModel(Measured, MemoryNeeds):
    """One released model. The baseline has no quality."""

    type: str | None
    files: list[str]
    size: int
    bits_per_weight: float | None
    uses_imatrix: bool
    imatrix: str | None
    """The name of its importance matrix."""
    calibration: ManifestCalibration | None
    gptq: bool
    search: MixSearch | None


class RivalComparison(TypedDict):
    """Our model of the nearest size, and its figures divided by the rival's."""

    model: str | None
    size_ratio: float
    kl_divergence_ratio: float
    within_noise: bool
    too_short: bool
    """True if only more text can tell which is better."""


class ManifestRival(Measured):
    """A file that was measured for the card, and is no part of the release."""

    label: str
    is_stock: bool
    """True for llama-quantize's own mix."""
    uses_imatrix: bool | None
    repository: str | None
    size: int
    comparison: RivalComparison | None


class ReleaseManifest(TypedDict):
    """What a release holds, and how it was made. It names files without their folders."""

    glmtool: str
    """The version that wrote it."""
    name: str
    source: ManifestSource
    repository: str | None
    base_model: list[str]
    base_model_relation: str | None
    options: ManifestOptions
    evaluation: ManifestEvaluation
    architecture: str
    parameters: int
    pruning: Pruning | None
    usage: ModelUsage
    stop_tokens: list[ManifestStopToken]
    imatrix: ManifestImatrix | None
    projector: str | None
    recommended: str | None
    """The name of the model that the card recommends."""
    memory_context: int
    left_out: list[Measured]
    """The models that failed a step."""
    models: list[ManifestModel]
    rivals: list[ManifestRival]
    # These three are added last, once the card has been written from the others.
    files: NotRequired[list[ListedFile]]
    """The GGUFs, which `check` compares with their hashes."""
    other_files: NotRequired[list[ListedFile]]
    """The card and the other small files, which `check` lets you edit."""
    edited_files: NotRequired[list[str]]
    """The names of those that you had edited."""
