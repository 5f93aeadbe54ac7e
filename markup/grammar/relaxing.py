"""Leave out of a tool's schema what no grammar can enforce, for a tool that is not strict."""

from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from ..schema.references import follow
from .rules import schema_grammar
from .shapes import Schema

_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_NESTING = ("items", "prefixItems", "additionalProperties", "anyOf", "allOf")
_PLAIN = (
    *("type", "enum", "const", "required", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
)
_SOMETIMES = {"pattern": "string", "format": "string", "multipleOf": "number"}
"""Whether these can be enforced depends on their value."""


def enforceable(root: Schema) -> Schema:
    """Return a schema without the keywords that llguidance cannot enforce."""

    def relaxed(schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(relaxed, schema))
        if not isinstance(schema, dict):
            return schema
        kept = {}
        for keyword, value in _in_todays_words(schema).items():
            if keyword in _TABLES and isinstance(value, dict):
                kept[keyword] = {key: relaxed(part) for key, part in value.items()}
            elif keyword in _NESTING:
                kept[keyword] = relaxed(value)
            elif keyword in _PLAIN or _can_enforce(keyword, value, root):
                kept[keyword] = value
        if not all(_compiles("pattern", key) for key in kept.get("patternProperties", ())):
            kept |= {"patternProperties": {}, "additionalProperties": True}
        return kept

    return relaxed(root)


def _in_todays_words(schema: Schema) -> Schema:
    """Rewrite the keywords of older drafts and of OpenAPI. oneOf loses only its exclusiveness."""
    schema = dict(schema)
    if "oneOf" in schema:
        schema.setdefault("anyOf", schema.pop("oneOf"))
    if isinstance(schema.get("items"), list):
        schema |= {"prefixItems": schema["items"], "items": schema.get("additionalItems", True)}
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema


def _can_enforce(keyword: str, value: Any, root: Schema) -> bool:
    if keyword == "$ref":
        steps = str(value).split("/")[1:2]
        is_kept = all(step in (*_TABLES, *_NESTING) for step in steps) and "oneOf" not in str(value)
        return is_kept and follow(value, root) is not None
    return (
        keyword in _SOMETIMES and isinstance(value, str | int | float) and _compiles(keyword, value)
    )


@lru_cache(maxsize=1024)
def _compiles(keyword: str, value: object) -> bool:
    grammar = schema_grammar({"type": _SOMETIMES[keyword], keyword: value})
    return not LLMatcher.validate_grammar_with_warnings(grammar)[0]
