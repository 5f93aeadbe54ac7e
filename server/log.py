"""The log's line for a request: its outcome, its tokens, and where it missed the cache."""

from ..chat.turn import Turn
from .errors import ApiError


def outcome_line(path: str, turn: Turn, error: ApiError | None) -> str:
    usage = turn.usage
    outcome = (
        f"{error.status} ({error})" if error else f"200 {turn.reply and turn.reply.finish_reason}"
    )
    diverged = f", diverged in {place}" if (place := turn.divergence()) else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return (
        f"{path} {outcome}: prompt {usage.prompt_tokens:,} ({usage.cached_tokens:,} reused"
        f"{diverged}), reply {usage.completion_tokens:,}{reasoning}, "
        f"{usage.tokens_per_second:.1f} tokens/s"
    )
