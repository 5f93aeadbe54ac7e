"""Convert Anthropic's tools to function declarations."""

from collections.abc import Sequence
from typing import Any

from ....markup.templates.sandbox import MAX_CHARACTERS
from ....report import excerpt
from ...errors import unusable
from ..dialect import Json
from ..transcript import function_of, introduction


class MessagesTools:
    """The tools of a Messages request, sorted into declared, deferred and left out."""

    def __init__(self, tools: Sequence[Any]) -> None:
        self.declared: list[Json] = []
        self.left_out: list[str] = []
        self._deferred: dict[str, Json] = {}
        self._introduced = 0
        for index, tool in enumerate(tools):
            if function := self._read(tool, f"tools[{index}]"):
                if tool.get("defer_loading"):
                    self._deferred[function["name"]] = function
                else:
                    self.declared.append(function)
        # Deferred tools are declared at once if the client has no search tool to find them.
        if not self.declared or any(kind.startswith("tool_search") for kind in self.left_out):
            self.declared += self.deferred
            self._deferred = {}

    @property
    def deferred(self) -> list[Json]:
        return list(self._deferred.values())

    def introduce(self, reference: Any, place: str) -> str:
        """Return the text that tells the model that a tool has become available."""
        text = self._introduction(reference, place)
        # A short reference brings in a whole tool, so a small body could fill the memory.
        self._introduced += len(text)
        if self._introduced > MAX_CHARACTERS:
            cause = f"the tools referred to are over the limit of {MAX_CHARACTERS:,} characters"
            raise unusable(place, cause)
        return text

    def _introduction(self, reference: Any, place: str) -> str:
        match reference:
            case {"definition": definition}:
                if not (function := self._read(definition, place)):
                    return ""
                self._deferred[function["name"]] = function
                return introduction(function)
            case {"name": str(name)} | {"tool_name": str(name)}:
                function = self._deferred.get(name)
                return introduction(function) if function else f"The tool {name} is available.\n"
        raise unusable(place, f"it must name or define a tool, and has {excerpt(reference)}")

    def _read(self, tool: Any, place: str) -> Json | None:
        match tool:
            case {"type": str(kind)} if kind not in ("custom", "function"):
                self.left_out.append(kind)
                return None
            case {"name": str(name), "input_schema": dict(schema)}:
                return function_of(name, tool, schema)
            case {"name": str(name)} if tool.keys().isdisjoint(["input_schema", "parameters"]):
                return function_of(name, tool, None)
        raise unusable(place, f"a tool needs a name and an input_schema, and is {excerpt(tool)}")
