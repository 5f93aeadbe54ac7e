"""Require the parts that only some integer weights have: zero points, and the columns' groups.

A weight that lacks one would still decode, to wrong values. Only the config shows that it is lost.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .....report import InputError, excerpt
from ..stored import CheckpointTensor

ZERO_POINTS, GROUP_INDEX = "zero_point", "g_idx"
REGEX, ANY_LINEAR = "re:", "Linear"
_SETTINGS = {ZERO_POINTS: "asymmetric", GROUP_INDEX: "in act-order"}


class PartsOfTarget(NamedTuple):
    """The optional parts that a config gives some modules."""

    target: str
    """As in compressed-tensors: a module's name, `re:` and a pattern, or a class's name."""
    parts: frozenset[str]


def require_optional_parts(
    stored: Mapping[str, CheckpointTensor], targets: Sequence[PartsOfTarget]
) -> None:
    """Refuse a weight that lacks one. `stored` has the names that the config's targets refer to."""
    if not any(each.parts for each in targets):
        return
    for name, tensor in stored.items():
        if (stem := _stem_of_parts(name, tensor.dtype)) is None:
            continue
        for part in sorted(_parts_of(name.rpartition(".")[0], targets)):
            if stem + part not in stored:
                raise InputError(
                    f"{name} in {tensor.where} is quantised, and has no {stem}{part}, though its "
                    f"config says that it is {_SETTINGS[part]}."
                )


def _stem_of_parts(name: str, dtype: str) -> str | None:
    """What the names of a weight's parts begin with, if this tensor holds its integers."""
    if name.endswith(".qweight"):
        return name.removesuffix("qweight")
    if dtype == "I32" and name.endswith("_packed"):
        return name.removesuffix("packed")
    return f"{name}_" if dtype == "I8" and not name.endswith(ZERO_POINTS) else None


def _parts_of(module: str, targets: Sequence[PartsOfTarget]) -> frozenset[str]:
    """The first target that names a module decides. Its class is unknown, so those must agree."""
    if len({each.parts for each in targets}) > 1:
        for target, parts in targets:
            if _names(target, module):
                return parts
    classes = [each for each in targets if each.target.isidentifier() and each.target[0].isupper()]
    return frozenset.intersection(*(each.parts for each in classes or targets))


def _names(target: str, module: str) -> bool:
    if not target.startswith(REGEX):
        return target == module
    try:
        return bool(re.match(target.removeprefix(REGEX), module))
    except re.error as error:
        cause = f"The config's target {excerpt(target)} is no regular expression: {error}."
        raise InputError(cause) from error
