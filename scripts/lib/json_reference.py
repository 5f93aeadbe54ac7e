"""Write docs/json.md from the classes of the verbs' results and of the stored formats."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic import BaseModel

from glmtool.audit.checking import Report
from glmtool.audit.diffing import Comparison
from glmtool.audit.editing import Edit
from glmtool.audit.inspection import Inspection
from glmtool.audit.repairing import Repair
from glmtool.audit.verification.results import Ranking, Verification
from glmtool.convert import Conversion
from glmtool.convert.optimize.measurements import Measurements
from glmtool.library.contents import LibraryContents
from glmtool.library.fitting import FitReport
from glmtool.measure.calibrating import Calibration
from glmtool.release.manifest_layout import ReleaseManifest
from glmtool.release.releasing import Release

PAGE = Path(__file__).resolve().parents[2] / "docs" / "json.md"
_OPENING = """\
# JSON

With `--json`, stdout is one object, which also has `"schema_version": 1`. Later releases may add
fields. On exit 2, stdout is empty. Sizes are in bytes, and shapes are outermost first. Ids and
numbers are for programs, while evidence and details are sentences that may change.

`scripts/write-docs` generates this page from the code.
"""
_NAMES = {str: "text", Path: "path", int: "integer", float: "number", bool: "boolean"}
_NAMES |= {NoneType: "null", Any: "anything"}


class Checked(TypedDict):
    """The result of `check`: a report for each model, and for a release's folder."""

    passed: bool
    reports: list[Report]


class Written(TypedDict):
    """The result of `split` or `merge`."""

    dry_run: bool
    written: list[Path]


DOCUMENTS: dict[str, type] = {
    "convert and quantize": Conversion,
    "imatrix": Calibration,
    "split and merge": Written,
    "inspect": Inspection,
    "check": Checked,
    "repair": Repair,
    "edit": Edit,
    "diff": Comparison,
    "verify": Verification,
    "verify with several files": Ranking,
    "release": Release,
    "list": LibraryContents,
    "fit": FitReport,
    "manifest.json": ReleaseManifest,
    "measurements.json": Measurements,
}


def is_record(kind: Any) -> bool:
    """True for a class that JSON holds as an object with fixed fields."""
    is_model = type(kind) is type(BaseModel)
    return is_model or is_dataclass(kind) or is_typeddict(kind)


def fields_of(record: Any) -> dict[str, Any]:
    """Return the type of each field that a record has in JSON."""
    if type(record) is type(BaseModel):
        return {name: field.annotation for name, field in record.model_fields.items()}
    verdict = {"passed": bool} if record in (Verification, Ranking) else {}
    return verdict | get_type_hints(record)


def _meanings(record: Any) -> dict[str, str]:
    """Return the docstring under each field, which Python keeps only in the source."""
    if record in (Checked, Written):
        return {}
    (definition,), found = ast.parse(inspect.getsource(record)).body, {}
    for part in ast.iter_child_nodes(definition):
        base = isinstance(part, ast.Name) and vars(inspect.getmodule(record)).get(part.id)
        if is_typeddict(base):
            found |= _meanings(base)
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = text
    return found


def _type_name(kind: Any, parts: list[type]) -> str:
    """Describe a type in JSON's terms, and add each record that is new to `parts`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_record(kind):
        heading = next((name for name, root in DOCUMENTS.items() if root is kind), kind.__name__)
        if kind not in (*parts, *DOCUMENTS.values()):
            parts.append(kind)
        return f"[{kind.__name__}](#{heading.lower()})"
    if origin in (Union, UnionType):
        return " or ".join(_type_name(each, parts) for each in arguments)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (list, tuple):
        return f"list of {_type_name(arguments[0], parts)}"
    if origin in (dict, Mapping):
        return f"object of {_type_name(arguments[1], parts)}"
    return _NAMES[kind]


def _in_json_terms(docstring: str) -> str:
    return re.sub(r"\bNone\b", "Null", " ".join(docstring.split())).replace("|", "\\|")


def _section(heading: str, record: type, parts: list[type]) -> Iterator[str]:
    yield from (heading, "", _in_json_terms(record.__doc__ or ""), "")
    yield from ("| Field | Type | Note |", "|---|---|---|")
    meanings = _meanings(record)
    for name, kind in fields_of(record).items():
        yield f"| `{name}` | {_type_name(kind, parts)} | {_in_json_terms(meanings.get(name, ''))} |"
    yield ""


def reference() -> str:
    lines, parts = [_OPENING], []
    for heading, record in DOCUMENTS.items():
        lines += _section(f"## {heading}", record, parts)
    lines += ["## The objects inside them", ""]
    for record in parts:  # it grows as their own parts are found
        lines += _section(f"### {record.__name__}", record, parts)
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
