"""How the next token is chosen."""

from dataclasses import replace

from .checks import require_between
from .declare import option, option_group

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


@option_group
class Sampling:
    """How the next token is chosen. None means the model's own default, or else llama.cpp's."""

    temperature: float | None = option("--temp --temperature N", "0 picks the likeliest token.")
    top_k: int | None = option("--top-k N", "Keep the N likeliest tokens. 0: all.")
    top_p: float | None = option("--top-p N", "Keep this much of the probability.")
    min_p: float | None = option("--min-p N", "Drop tokens under N times the likeliest.")
    typical_p: float | None = option("--typical --typical-p N", "Locally typical sampling. 1: off.")
    repeat_penalty: float | None = option(
        "--repeat-penalty N", "Penalise recent tokens by this factor. 1: off."
    )
    repeat_last_n: int | None = option(
        "--repeat-last-n N", "How far back the penalties look. -1: the whole context."
    )
    presence_penalty: float | None = option("--presence-penalty N", "Penalise a recent token once.")
    frequency_penalty: float | None = option(
        "--frequency-penalty N", "Penalise a token for each recent use."
    )
    seed: int | None = option("-s --seed N", "Default: random.")

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            require_between(name, getattr(self, name), low, high)

    @property
    def is_seeded(self) -> bool:
        return self.seed not in (None, -1, RANDOM_SEED)


def with_defaults(sampling: Sampling, defaults: Sampling) -> Sampling:
    """Fill in each setting that is None from the defaults."""
    given = {name: value for name, value in vars(sampling).items() if value is not None}
    return replace(defaults, **given)
