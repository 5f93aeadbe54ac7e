"""Convert each kind of tool that a client runs to a function, and remember what it was."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ....markup.messages.tools import is_tool_name
from ....report import excerpt
from ...errors import unusable
from ..dialect import Json
from ..transcript import function_of, introduction

SEARCH = "tool_search"
FREE_TEXT = "input"
"""The one parameter of a custom tool's function."""


class ToolOrigin(NamedTuple):
    """The kind and the name under which the client declared a function."""

    kind: Literal["function", "custom", "tool_search"]
    name: str
    namespace: str | None = None


def flat_name(name: str, namespace: object) -> str:
    """Join a tool's namespace and name into the one name that the model sees."""
    return f"{namespace.removesuffix('__')}__{name}" if isinstance(namespace, str) else name


class ResponsesTools:
    """The tools of a Responses request, sorted into declared, deferred and left out."""

    def __init__(self) -> None:
        self.declared: list[Json] = []
        self.left_out: list[str] = []
        self._found: dict[str, Json] = {}
        self._origins: dict[str, ToolOrigin] = {}

    def declare(self, tools: Sequence[Any], place: str) -> None:
        self.declared += self._functions(tools, place)

    def introduce(self, tools: Sequence[Any], place: str) -> str:
        """Return the text that tells the model which tools a search has found."""
        functions = list(self._functions(tools, place))
        self._found |= {function["name"]: function for function in functions}
        return "".join(map(introduction, functions)) or "No tool was found."

    @property
    def deferred(self) -> list[Json]:
        declared = {function["name"] for function in self.declared}
        return [function for name, function in self._found.items() if name not in declared]

    def origin(self, name: str) -> ToolOrigin:
        """Return how the client declared the function that has this flat name."""
        return self._origins.get(name) or ToolOrigin("function", name)

    def _functions(
        self, tools: Sequence[Any], place: str, namespace: str | None = None
    ) -> Iterator[Json]:
        for index, tool in enumerate(tools):
            match tool:
                case {"type": "namespace", "name": str(name), "tools": list(members)}:
                    yield from self._functions(members, f"{place}[{index}].tools", name)
                case {"type": "function", "name": str(name)}:
                    yield self._function(ToolOrigin("function", name, namespace), tool)
                case {"type": "custom", "name": str(name)}:
                    tool = {**tool, "parameters": _free_text_schema(tool.get("format"))}
                    yield self._function(ToolOrigin("custom", name, namespace), tool)
                case {"type": "tool_search", "execution": "client"}:
                    yield self._function(ToolOrigin("tool_search", SEARCH), tool)
                case {"type": str(kind)} if kind not in ("namespace", "function", "custom"):
                    self.left_out.append(kind)
                case _:
                    cause = f"a tool needs a type with a name beside it, and is {excerpt(tool)}"
                    raise unusable(f"{place}[{index}]", cause)

    def _function(self, origin: ToolOrigin, tool: Json) -> Json:
        name = flat_name(origin.name, origin.namespace)
        if not is_tool_name(name):  # now, before a long namespace is copied into every member
            cause = f"{excerpt(name)} is not a name of at most 256 letters, digits and _ - . / :"
            raise unusable("tools", cause)
        self._origins[name] = origin
        return function_of(name, tool, tool.get("parameters"))


def _free_text_schema(format: Any) -> Json:
    description = "The tool's whole input, as plain text."
    match format:
        case {"syntax": str(syntax), "definition": str(definition)}:
            description += f" It must fit this {syntax} grammar:\n{definition}"
    text = {"type": "string", "description": description}
    return {"type": "object", "properties": {FREE_TEXT: text}, "required": [FREE_TEXT]}
