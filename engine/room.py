"""Refuse a prompt that leaves no room for a reply."""

from ..report import GlmtoolError, OptionError


class ContextFullError(GlmtoolError):
    """The prompt leaves no room for a reply."""

    code = "context-full"


def require_room(prompt_tokens: int, context_size: int, *, at_least: bool = False) -> None:
    """Refuse a prompt that is empty, or fills the context.

    With `at_least`, only the prompt's beginning has been counted.
    """
    if not prompt_tokens:
        raise OptionError("The prompt is empty, so there is nothing to continue.")
    if prompt_tokens >= context_size:
        # Agents match these very phrases, and then compact their history.
        raise ContextFullError(
            f"prompt is too long: {prompt_tokens} tokens > {min(context_size, prompt_tokens - 1)} "
            "maximum. It exceeds the available context size (context length).",
            f"{'Only its beginning was counted. ' * at_least}Shorten it, or raise -c.",
        )
