"""llama-server's field `samplers`, which lists the samplers to use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...options.sampling import Sampling
from ...report import excerpt
from ..errors import ApiError


class _Step(NamedTuple):
    """One of llama.cpp's samplers."""

    letter: str
    names: tuple[str, ...]
    off: dict[str, Any]
    """The settings that turn it off. There are none if glmtool lacks it."""


_USUAL_ORDER = (
    _Step("e", ("penalties",), {"repeat_last_n": 0}),
    _Step("d", ("dry",), {"dry_multiplier": 0}),
    _Step("s", ("top_n_sigma",), {}),
    _Step("k", ("top_k",), {"top_k": 0}),
    _Step("f", ("tfs_z",), {}),
    _Step("y", ("typ_p", "typ", "typical_p"), {"typical_p": 1}),
    _Step("p", ("top_p", "nucleus"), {"top_p": 1}),
    _Step("m", ("min_p",), {"min_p": 0}),
    _Step("x", ("xtc",), {}),
    _Step("i", ("infill",), {}),
    _Step("t", ("temperature", "temp"), {"temperature": 1}),
)
_PLACES = {
    spelling: place
    for place, (letter, names, _) in enumerate(_USUAL_ORDER)
    for name in names
    for spelling in (letter, name, name.replace("_", "-"), name.replace("_", ""))
}


def with_only(sampling: Sampling, samplers: Sequence[str]) -> Sampling:
    """Turn off each sampler that is not listed. A string lists them by their letters."""
    places = [_PLACES.get(name.lower(), -1) for name in samplers]
    used = [place for place in places if _USUAL_ORDER[place].off]
    if -1 in places or used != sorted(set(used)):
        order = ", ".join(step.names[0] for step in _USUAL_ORDER if step.off)
        message = f"samplers must be some of {order}, in that order, and is {excerpt(samplers)}."
        raise ApiError(400, message, code="unsupported_parameter", field="samplers")
    unused = (step for place, step in enumerate(_USUAL_ORDER) if place not in used)
    return replace(sampling, **{name: off for step in unused for name, off in step.off.items()})
