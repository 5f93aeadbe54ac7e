"""Turn a string's schema into a terminal, for syntaxes with no quotes or escapes."""

import re
from collections.abc import Collection

from .rules import ANY, escape
from .shapes import Schema, UnsupportedSchemaError

_DATE = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_HOST = r"[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?"
_OCTET = r"(25[0-5]|(2[0-4]|1[0-9]|[1-9])?[0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "hostname": _HOST,
    "email": rf"[a-zA-Z0-9._%+-]+@{_HOST}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "uri": r"[a-zA-Z][a-zA-Z0-9+.-]*:[!#-;=?-\x5b\x5d_a-z~]*",
}
# Text that the parser would take for another type. Ending at a line break lets the lexer decide.
_WHOLE = rf"(\n{ANY})?"
_NUMBER = rf"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)? *{_WHOLE}"
_READ_AS = {
    "array": rf"\x5b{ANY}",
    "object": rf"\x7b{ANY}",
    "number": _NUMBER,
    "integer": _NUMBER,
    "boolean": rf"([tT]rue|[fF]alse) *{_WHOLE}",
    "null": rf"(null|None) *{_WHOLE}",
}


def raw_string(schema: Schema, other_types: Collection[str] = (), *, is_strict: bool) -> str:
    """Return a terminal's body that matches the strings which a schema allows.

    `other_types` are the value's other allowed types. The string must not look like one.
    """
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    parts = [f"/(?s:.{{{least},{'' if most is None else int(most)}}})/"]
    if "enum" in schema:
        parts.append(f"/({'|'.join(map(escape, schema['enum']))})/")
    else:
        parts += [rf"~/\s*{_READ_AS[name]}/" for name in sorted(other_types) if name in _READ_AS]
    for keyword, as_regex in (("pattern", _anchored), ("format", _of_format)):
        try:
            parts += [f"/{as_regex(schema[keyword])}/"] if schema.get(keyword) else []
        except UnsupportedSchemaError:
            if is_strict:
                raise
    return " & ".join(parts)


def _of_format(name: str) -> str:
    if name not in _FORMATS:
        raise UnsupportedSchemaError(f"the format {name} cannot be enforced in this call syntax")
    return _FORMATS[name]


def _anchored(pattern: str) -> str:
    """JSON Schema searches for its pattern, and Lark matches the whole text."""
    before = "" if pattern.startswith("^") else ANY
    after = "" if pattern.endswith("$") and not pattern.endswith("\\$") else ANY
    body = pattern.removeprefix("^") if after else pattern.removeprefix("^")[:-1]
    if re.search(r"[$^]", re.sub(r"\\.|\[(\\.|[^]])*\]", "", body)):
        raise UnsupportedSchemaError(f"^ and $ must be at the ends of the pattern {pattern}")
    body = body.replace("\\/", "/").replace("/", "\\x2f").replace("\n", "\\n")
    return f"{before}({body}){after}"
