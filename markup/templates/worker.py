"""The process that runs chat templates.

Jinja's sandbox keeps a template from Python, but not from looping for ever or filling the memory.
Only a process can be held to limits on those. To start quickly, it imports little but Jinja.
"""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...system.worker import answer, requests, set_limits

_MAX_MEMORY = 1 << 30
_DICT_ATTRIBUTES = frozenset(dir(dict))


class _GenerationTag(Extension):
    """`{% generation %}` marks the text to train on. It renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Environment(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with a faster way to read a key of a message."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The same result as the sandbox's, without raising an error for every `message.role`.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


class _NotJsonError(TypeError):
    """`tojson` was given a value that JSON cannot hold, such as an undefined variable."""


def _not_json(value: object) -> NoReturn:
    raise _NotJsonError(f"Object of type {type(value).__name__} is not JSON serializable")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys, and no model was trained on that."""
    layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, default=_not_json, **layout)


def new_environment() -> ImmutableSandboxedEnvironment:
    """Return Jinja with the tags, filters and functions that a template may use."""
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    functions = {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
    environment.globals.update(functions)
    return environment


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    return new_environment().from_string(source)


def _render(source: str, variables: dict[str, Any], max_characters: int) -> dict[str, str]:
    pieces, length = [], 0
    try:
        if isinstance(now := variables.get("strftime_now"), str):  # a time, in place of the clock's
            variables["strftime_now"] = datetime.fromisoformat(now).strftime
        for piece in _compile(source).generate(variables):
            pieces.append(piece)
            length += len(piece)
            if length > max_characters:
                reason = f"it wrote more than the limit of {max_characters:,} characters"
                return {"error": reason, "kind": "limit"}
        return {"text": "".join(pieces)}
    except MemoryError:
        return {"error": "it used more memory than its limit", "kind": "limit"}
    except TemplateSyntaxError as error:
        reason = f"line {error.lineno} is not valid Jinja: {error.message}"
        return {"error": reason, "kind": "syntax"}
    except Exception as error:
        kind = "python-only" if isinstance(error, SecurityError | _NotJsonError) else "raised"
        return {"error": str(error)[:500] or type(error).__name__, "kind": kind}


if __name__ == "__main__":
    set_limits(_MAX_MEMORY)
    for request in requests():
        answer(_render(*request))
