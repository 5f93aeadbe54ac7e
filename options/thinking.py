"""Whether a model thinks before it answers, and for how long."""

from .checks import MAX_TOKENS, negative_is_none, require_between
from .declare import option, option_group, switch

# The names that templates have for "keep the thoughts of earlier turns".
KEEP_THOUGHTS = {
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "preserve_thinking": True,
}


@option_group
class Thinking:
    """How a model thinks before it answers. None leaves a choice to the model and its template.

    An `effort` of "none" turns thinking off, as a `budget` of 0 does.
    """

    enabled: bool | None = option(
        "--think/--no-think", "Think before answering. Default: the template's own choice."
    )
    effort: str | None = option(
        "--reasoning-effort LEVEL",
        "How hard to think, such as low or high. The nearest level is used.",
    )
    budget: int | None = option(
        "--thinking-budget --reasoning-budget N",
        "The most reasoning tokens. 0: off. -1: no limit.",
        parse=negative_is_none,
        typed_default=-1,
    )
    wrap_up: str = option(
        "--wrap-up --reasoning-budget-message TEXT",
        "The last words of a thought that reaches its budget.",
        default="",
    )
    preserve: bool = switch(
        "--preserve-thinking", "Keep the thoughts of earlier turns in the prompt."
    )

    def __post_init__(self) -> None:
        require_between("The thinking budget", self.budget, 0, MAX_TOKENS)

    @property
    def is_off(self) -> bool:
        return self.enabled is False or self.effort == "none" or self.budget == 0
