"""What a history is rewritten for: a template, its reply format, and how plain it must be."""

from dataclasses import dataclass

from ..formats.syntax import Format
from ..messages.reading import ChatItem
from ..templates.abilities import Abilities


@dataclass(frozen=True, kw_only=True)
class FallbackLevel:
    """How much of a conversation is taken out of the template's hands."""

    is_regular: bool = False
    """The roles take turns, `tools` is a list, and each has a description and parameters."""
    describes_tools: bool = False
    spells_calls: bool = False


FALLBACK_LEVELS = (
    FallbackLevel(),
    FallbackLevel(is_regular=True),
    FallbackLevel(is_regular=True, describes_tools=True),
    FallbackLevel(is_regular=True, spells_calls=True),
    FallbackLevel(is_regular=True, describes_tools=True, spells_calls=True),
)
"""What to try, in order, until the template stops refusing."""


@dataclass(frozen=True)
class Target:
    """The settings of one attempt to render a history."""

    can: Abilities
    format: Format
    keep_thoughts: bool
    blank: str
    """A character that is taken out of the rendered text."""
    glue: str
    """Another, which is taken out together with the white space before it."""
    level: FallbackLevel = FALLBACK_LEVELS[0]

    @property
    def describes_tools(self) -> bool:
        """True if our own words declare the tools, and not the template's."""
        return self.level.describes_tools or self.format.describes_tools

    def takes_calls_in(self, messages: list[ChatItem], tools: list[ChatItem]) -> bool:
        """True if this history has calls or results, and the template is to render them itself."""
        has_calls = any(m["role"] == "tool" or "tool_calls" in m for m in messages)
        if not (has_calls and self._renders_calls) or self.level.spells_calls:
            return False
        return (bool(tools) and not self.describes_tools) or self.can.calls_without_tools

    def splits_calls_of(self, message: ChatItem) -> bool:
        """True if this reply has several calls, and the template takes only one in each."""
        return len(message.get("tool_calls", ())) > 1 and not self.can.several_calls

    def must_render(self, message: ChatItem) -> bool:
        """True if the template must render this reply, so that its sampled ids are of no use."""
        if "tool_calls" not in message or not self._renders_calls:
            return False
        # The id that the model wrote is not the one by which the result names the call.
        return self.splits_calls_of(message) or self.can.shows_ids

    @property
    def _renders_calls(self) -> bool:
        return not self.format.is_generic and self.can.calls
