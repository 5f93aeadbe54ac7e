"""Check a file of ours, such as a recipe or a manifest, against its pydantic model."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ..report import InputError, UnsupportedError, excerpt, nearest

T = TypeVar("T", bound=BaseModel)

_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


def require_version(found: object, readable: int, where: object) -> None:
    """Refuse a file of ours whose format has another version than the one that we read."""
    if found != readable:
        raise UnsupportedError(
            f"{where} has version {excerpt(found)}, and this glmtool reads {readable}."
        )


def validated(model: type[T], document: Any) -> T:
    """Return the document as this model, or raise InputError for its first fault.

    The caller says which file it is in.
    """
    try:
        return model.model_validate(document, strict=True)
    except ValidationError as error:
        faults = error.errors()
    # A misspelt key also makes the right one missing, and is the better thing to report.
    fault = min(faults, key=lambda each: each["type"] != "extra_forbidden")
    key, value = ".".join(map(str, fault["loc"])) or "It", excerpt(fault["input"])
    if fault["type"] == "extra_forbidden":
        raise InputError(
            f"There is no key {excerpt(key)}.",
            nearest(key, model.model_fields) or f"Use {', '.join(model.model_fields)}.",
        )
    if fault["type"] == "missing":
        raise InputError(f"The key {key} is missing.")
    if fault["type"] in _EXPECTED:
        raise InputError(f"{key} must be {_EXPECTED[fault['type']]}, and is {value}.")
    raise InputError(f"{key} cannot be {value}: {fault['msg']}.")
