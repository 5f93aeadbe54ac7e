"""Find the levels of effort that a template knows, and the nearest one to any other."""

import re
from functools import cached_property

from ..formats.syntax import Format
from .abilities import Abilities
from .probes import USER

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
_UNKNOWN = "glmtoolprobe"


class Efforts:
    """Templates take any unknown level for their default, which in GLM-5.2 is the highest."""

    def __init__(self, can: Abilities, format: Format) -> None:
        self._can, self._format = can, format

    def nearest(self, effort: str) -> str:
        """Return the nearest level of effort that the template knows.

        Of two that are as near, take the higher. A word that is no usual level is passed on.
        """
        if effort.lower() not in LEVELS or not self._known:
            return effort
        wanted = LEVELS.index(effort.lower())
        return min(reversed(self._known), key=lambda level: abs(LEVELS.index(level) - wanted))

    @cached_property
    def _known(self) -> tuple[str, ...]:
        if self._format.efforts:
            return self._format.efforts
        default, texts = self._text(_UNKNOWN), {level: self._text(level) for level in LEVELS}
        special = [level for level, text in texts.items() if text not in ("", default)]
        if not (special and default):
            return tuple(special)
        usual = [level for level in LEVELS if texts[level] == default]
        # A default that the prompt does not name is taken for the middle of the range.
        named = [level for level in usual if level in re.findall("[a-z]+", default.lower())]
        return tuple(sorted(special + (named or usual[len(usual) // 2 :][:1]), key=LEVELS.index))

    def _text(self, level: str) -> str:
        return self._can.text([USER], tools=None, reasoning_effort=level, enable_thinking=True)
