"""Whether a model thinks before it answers, and for how long."""

from dataclasses import dataclass
from typing import Annotated

from .checks import MAX_TOKENS, negative_is_none, require_between
from .declare import Flag

# The names that templates have for "keep the thoughts of earlier turns".
KEEP_THOUGHTS = {
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "preserve_thinking": True,
}


@dataclass(frozen=True, kw_only=True)
class Thinking:
    """How a model thinks before it answers. None leaves a choice to the model and its template.

    An `effort` of "none" turns thinking off, as a `budget` of 0 does.
    """

    enabled: Annotated[
        bool | None, Flag("--think/--no-think", "Default: the template's own choice.")
    ] = None
    effort: Annotated[
        str | None,
        Flag(
            "--reasoning-effort LEVEL", "Such as low or high. The template gets its nearest level."
        ),
    ] = None
    budget: Annotated[
        int | None,
        Flag(
            "--thinking-budget --reasoning-budget N",
            "The most reasoning tokens. 0: off. -1: no limit.",
            parse=negative_is_none,
            default=-1,
        ),
    ] = None
    wrap_up: Annotated[
        str,
        Flag("--wrap-up --reasoning-budget-message TEXT", "Ends a thought that hits its budget."),
    ] = ""
    preserve: Annotated[
        bool, Flag("--preserve-thinking", "Keep the thoughts of earlier turns in the prompt.")
    ] = False

    def __post_init__(self) -> None:
        require_between("The thinking budget", self.budget, 0, MAX_TOKENS)

    @property
    def is_off(self) -> bool:
        return self.enabled is False or self.effort == "none" or self.budget == 0
