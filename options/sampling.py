"""How the next token is chosen."""

from dataclasses import dataclass, fields, replace
from typing import Annotated

from .checks import require_between
from .declare import Flag

RANDOM_SEED = 0xFFFFFFFF
_INT32_MAX = 2**31 - 1
RANGES = {
    "temperature": (0, 100),
    "top_k": (0, _INT32_MAX),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "typical_p": (0, 1),
    "repeat_penalty": (0.01, 100),
    "repeat_last_n": (-1, _INT32_MAX),
    "presence_penalty": (-100, 100),
    "frequency_penalty": (-100, 100),
    "seed": (-1, RANDOM_SEED),
}


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How the next token is chosen. None means the model's own default, or else llama.cpp's."""

    temperature: Annotated[
        float | None, Flag("--temp --temperature N", "0 picks the likeliest token.")
    ] = None
    top_k: Annotated[int | None, Flag("--top-k N", "Keep the N likeliest tokens. 0: all.")] = None
    top_p: Annotated[float | None, Flag("--top-p N", "Keep this much of the probability.")] = None
    min_p: Annotated[
        float | None, Flag("--min-p N", "Drop tokens under N times the likeliest.")
    ] = None
    typical_p: Annotated[
        float | None, Flag("--typical --typical-p N", "Locally typical sampling. 1: off.")
    ] = None
    repeat_penalty: Annotated[
        float | None, Flag("--repeat-penalty N", "Penalise recent tokens by this factor. 1: off.")
    ] = None
    repeat_last_n: Annotated[
        int | None,
        Flag("--repeat-last-n N", "How far back the penalties look. -1: the whole context."),
    ] = None
    presence_penalty: Annotated[
        float | None, Flag("--presence-penalty N", "Penalise a recent token once.")
    ] = None
    frequency_penalty: Annotated[
        float | None, Flag("--frequency-penalty N", "Penalise a token for each recent use.")
    ] = None
    seed: Annotated[int | None, Flag("-s --seed N", "Default: random.")] = None

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            require_between(name, getattr(self, name), low, high)

    @property
    def is_seeded(self) -> bool:
        return self.seed not in (None, -1, RANDOM_SEED)


def with_defaults(sampling: Sampling, defaults: Sampling) -> Sampling:
    """Fill in each setting that is None from the defaults."""
    values = {field.name: getattr(sampling, field.name) for field in fields(sampling)}
    return replace(defaults, **{name: value for name, value in values.items() if value is not None})
