"""How the next token is chosen."""

from collections.abc import Sequence
from dataclasses import replace

from ..report import LimitError
from .checks import require_between
from .declare import option, option_group, repeated

RANDOM_SEED = 0xFFFFFFFF
_INT32_MAX = 2**31 - 1
_MAX_BREAKERS = 64  # llama.cpp's own limit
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
    "dry_multiplier": (0, 100),
    "dry_base": (0, 100),
    "dry_allowed_length": (0, _INT32_MAX),
    "dry_penalty_last_n": (-1, _INT32_MAX),
    "seed": (-1, RANDOM_SEED),
}


def _typed_breakers(typed: Sequence[str]) -> tuple[str, ...]:
    escaped = (text.replace(r"\n", "\n").replace(r"\t", "\t") for text in typed)
    return () if "none" in typed else tuple(escaped)


@option_group
class Sampling:
    """How the next token is chosen. None means the model's own default, or else llama.cpp's."""

    temperature: float | None = option(
        "--temp --temperature N",
        "How random replies are. 0 picks the likeliest token. Usually 0.8.",
    )
    top_k: int | None = option("--top-k N", "Keep the N likeliest tokens. 0: all. Usually 40.")
    top_p: float | None = option(
        "--top-p N", "Keep the likeliest tokens, up to this total probability. Usually 0.95."
    )
    min_p: float | None = option(
        "--min-p N", "Drop tokens less than N times as likely as the best. Usually 0.05."
    )
    typical_p: float | None = option(
        "--typical --typical-p N", "Locally typical sampling. Default: 1, which is off."
    )
    repeat_penalty: float | None = option(
        "--repeat-penalty N", "Penalise recent tokens by this factor. Usually 1, which is off."
    )
    repeat_last_n: int | None = option(
        "--repeat-last-n N", "How far back the penalties look. -1: the whole context. Usually 64."
    )
    presence_penalty: float | None = option(
        "--presence-penalty N", "Penalise a recent token once. Default: 0."
    )
    frequency_penalty: float | None = option(
        "--frequency-penalty N", "Penalise a token for each recent use. Default: 0."
    )
    dry_multiplier: float | None = option(
        "--dry-multiplier N",
        "DRY: penalise a token that continues a repeat. Default: 0, which is off.",
    )
    dry_base: float | None = option(
        "--dry-base N", "How fast DRY grows with a repeat's length. Default: 1.75."
    )
    dry_allowed_length: int | None = option(
        "--dry-allowed-length N", "The longest repeat that DRY leaves alone. Default: 2."
    )
    dry_penalty_last_n: int | None = option(
        "--dry-penalty-last-n N", "How far back DRY looks. -1: the whole context. Default: 64."
    )
    dry_sequence_breakers: Sequence[str] | None = repeated(
        "--dry-sequence-breaker TEXT",
        'Text that ends a repeat for DRY, or none. Default: a line break, :, " and *.',
        default=None,
        parse=_typed_breakers,
    )
    loop_guard: bool | None = option(
        "--loop-guard/--no-loop-guard", "Get a reply out of an endless repetition. Default: on."
    )
    seed: int | None = option("-s --seed N", "Makes replies repeatable. Default: random.")

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            require_between(name, getattr(self, name), low, high)
        if len(self.dry_sequence_breakers or ()) > _MAX_BREAKERS:
            raise LimitError(f"The limit is {_MAX_BREAKERS} sequence breakers for DRY.")

    @property
    def is_seeded(self) -> bool:
        return self.seed not in (None, -1, RANDOM_SEED)


def with_defaults(sampling: Sampling, defaults: Sampling) -> Sampling:
    """Fill in each setting that is None from the defaults."""
    given = {name: value for name, value in vars(sampling).items() if value is not None}
    return replace(defaults, **given)
