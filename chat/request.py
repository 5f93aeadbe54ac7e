"""The settings of one reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..options.checks import MAX_TOKENS, require_between
from ..options.sampling import Sampling
from ..options.thinking import KEEP_THOUGHTS, Thinking
from ..report import LimitError, OptionError, excerpt
from ..storage.json_text import require_plain

MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 256
_RESERVED_ARGUMENTS = ("messages", "tools", "add_generation_prompt")


class ReplyKeywords(TypedDict, total=False):
    """The fields of Request that the command gives to `Chat.stream`."""

    sampling: Sampling | None
    max_tokens: int | None
    stop: str | Sequence[str]
    tools: Sequence[Mapping[str, Any]]
    tool_choice: str | Mapping[str, Any]
    parallel_tool_calls: bool | None
    schema: Mapping[str, Any] | None
    thinking: Thinking
    template_arguments: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Request:
    """Everything that a caller may ask of one reply, apart from the messages."""

    sampling: Sampling | None = None
    max_tokens: int | None = None
    system: str | None = None
    """The system message for a history that has none."""
    stop: str | Sequence[str] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    deferred_tools: Sequence[Mapping[str, Any]] = ()
    """Callable tools that a later message introduces, so that the cached prefix stays valid."""
    tool_choice: str | Mapping[str, Any] = "auto"
    parallel_tool_calls: bool | None = None
    schema: Mapping[str, Any] | None = None
    thinking: Thinking = field(default_factory=Thinking)
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    continues: bool = False
    """If true, the last message is the assistant's, and the reply goes on from its end."""
    least_indent: int = 0
    """The answer ends at a later line that is indented by less, where an editor's block ends."""
    line_seconds: float | None = None
    """The answer ends with the first line that is finished so long after it began."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    alternatives: int | None = None
    """If set, each token comes with its score, and with this many of the likeliest."""
    scores_prompt: bool = False
    streams: bool = True
    """False if no event is shown before the reply ends, so that any part can be written again."""

    def __post_init__(self) -> None:
        require_between("The number of tokens to write", self.max_tokens, 0, MAX_TOKENS)
        stops = self.stop_strings
        if len(stops) > MAX_STOP_STRINGS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise LimitError(
                f"The limit is {MAX_STOP_STRINGS} stop strings of {MAX_STOP_LENGTH} characters."
            )
        _require_object("The schema", {} if self.schema is None else self.schema)
        _require_object("The template's arguments", self.template_arguments)
        for name in _RESERVED_ARGUMENTS:
            if name in self.template_arguments:
                raise OptionError(f"{name} cannot be given as one of the template's arguments.")

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))

    @property
    def thinking_budget(self) -> int | None:
        """The limit on reasoning tokens. Off means 0, as not every template has a switch."""
        is_off = self.thinking.is_off or self.variables.get("enable_thinking") is False
        return 0 if is_off else self.thinking.budget

    @property
    def variables(self) -> dict[str, Any]:
        """The variables to pass to the chat template."""
        thinking = self.thinking
        variables: dict[str, Any] = dict(KEEP_THOUGHTS) if thinking.preserve else {}
        if thinking.effort not in (None, "none"):
            variables["reasoning_effort"] = thinking.effort
        if thinking.enabled:
            variables["enable_thinking"] = True
        variables |= self.template_arguments
        return variables | {"enable_thinking": False} if thinking.is_off else variables


def _require_object(what: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise OptionError(f"{what} must be a JSON object, not {excerpt(value)}.")
    try:
        require_plain(dict(value))
    except ValueError as error:
        raise OptionError(f"{what} cannot be used: {error}.") from None
