"""The log's lines for a request: what was ignored, its outcome, and where it missed the cache."""

from ..report import excerpt, human_size
from .activity import Outcome
from .apis.dialect import Exchange

_MAX_LINE = 2000
_MAX_OMISSIONS = 16
_UNKNOWN = "this API does not have it"
_WHY = {"num_ctx": "a model's context is set by -c, or by ctx-size in the config file"}


def one_line(text: str) -> str:
    """Escape line breaks and control characters, so that a client cannot forge a log line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_MAX_LINE])


def omission_lines(exchange: Exchange) -> list[str]:
    """Name the tools and the fields of a request that have no effect."""
    kinds = list(dict.fromkeys(exchange.left_out))[:_MAX_OMISSIONS]
    names = exchange.fields.ignored[:_MAX_OMISSIONS]
    return [
        *(f"A tool of type {excerpt(kind)} is left out: only functions work." for kind in kinds),
        *(f"The field {excerpt(name)} is ignored: {_WHY.get(name, _UNKNOWN)}." for name in names),
    ]


def outcome_line(outcome: Outcome) -> str:
    """Describe a reply's result, token counts and speed in one line."""
    usage = outcome.usage
    diverged = f", diverged in {outcome.diverged_in}" if outcome.diverged_in else ""
    diverged += f", {outcome.miss} before" if outcome.miss in ("evicted", "unloaded") else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    misses = (
        f", {usage.expert_miss_share:.0%} of experts read ({human_size(usage.expert_bytes_read)})"
    )
    return (
        f"{outcome.path} {outcome.result}: prompt {usage.prompt_tokens:,} "
        f"({usage.cached_tokens:,} reused{diverged}), "
        f"reply {usage.completion_tokens:,}{reasoning}, "
        f"{usage.tokens_per_second:.1f} tokens/s{misses * bool(usage.expert_bytes_read)}"
    )
