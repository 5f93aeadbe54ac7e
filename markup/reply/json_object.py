"""Read arguments, or a whole call, that the model writes as a JSON object."""

from collections.abc import Callable

from ..formats.syntax import NamedJson
from .call import Call
from .json_text import parse_or_mangled, read_string, read_value
from .scanner import SPACE, Reading, Scanner, require

_ARGUMENT_KEYS = ("arguments", "parameters")


def read_object(scanner: Scanner, call: Call) -> Reading[None]:
    """Read a JSON object as the call's arguments. The model's own spacing is kept."""
    yield from scanner.expect("{")
    lead = yield from scanner.span(SPACE)
    goes_on = not (yield from scanner.peek("}"))
    while goes_on:
        key = yield from read_string(scanner)
        lead += key + (yield from scanner.span(SPACE))
        yield from scanner.expect(":")
        call.begin(parse_or_mangled(key), lead=lead + ":" + (yield from scanner.span(SPACE)))
        if (yield from read_value(scanner, call.write)):
            call.slip("its quotes were escaped")
        lead = yield from scanner.span(SPACE)
        if goes_on := (yield from scanner.accept(",")):
            lead += "," + (yield from scanner.span(SPACE))
    yield from scanner.expect("}")


def read_named_object(
    scanner: Scanner, syntax: NamedJson, call: Call, name: Callable[[str], None]
) -> Reading[bool]:
    """Read a call's members in any order, but not its last brace. True if it has arguments."""
    yield from scanner.expect("{")
    keys: set[str] = set()
    has_arguments = False
    while True:
        key = parse_or_mangled((yield from read_string(scanner)))
        require(key not in keys)
        keys.add(key)
        yield from scanner.expect(":", " ")
        if key == syntax.id_key:
            yield from read_value(scanner, lambda _: None)
        elif key == syntax.name_key:
            name(parse_or_mangled((yield from read_string(scanner))))
        else:
            require(not has_arguments)
            if syntax.name_key is None:
                name(key)
            elif key != syntax.arguments_key:
                require(key in _ARGUMENT_KEYS)
                call.slip(f"its arguments were under {key}")
            yield from read_object(scanner, call)
            has_arguments = True
        yield from scanner.span(SPACE)
        if not (yield from scanner.accept(",")):
            require(call.name)
            return has_arguments
