"""The outputs that were asked for, from the options and from a recipe."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..measure.imatrix import Imatrix
from ..options.convert import TypeOptions
from ..quant.mix import Mix, Tuning, mix_of_bits, mix_of_size, read_tuning, usual_mix
from ..report import OptionError


class Outputs(NamedTuple):
    """The files that a conversion is to write."""

    mixes: list[Mix]
    """An empty list stands for the source's own precision."""
    imatrix: Path | None
    adjust_imatrix: Callable[[Imatrix], Imatrix] = lambda imatrix: imatrix


def read_outputs(options: TypeOptions) -> Outputs:
    tuning = read_tuning(
        options.tensor_types, options.output_tensor_type, options.token_embedding_type, options.pure
    )
    names = listed(options.outtype)
    named = [] if [name.lower() for name in names] == ["auto"] else list(map(usual_mix, names))
    named += map(mix_of_size, listed(options.target_size))
    named += map(mix_of_bits, listed(options.target_bpw))
    mixes, imatrix = list(dict.fromkeys(named)), options.imatrix
    if options.recipe:
        from .recipe import read_recipe  # pydantic is slow to import

        more, its_imatrix = read_recipe(options.recipe)
        mixes, imatrix = mixes + more, imatrix or its_imatrix
    if tuning != Tuning() and all(mix.type.as_float is not None for mix in mixes):
        raise OptionError(
            "--tensor-type, --output-tensor-type, --token-embedding-type and --pure change a "
            "quantised type.",
            "Name one with --outtype.",
        )
    if options.gptq and all(mix.type.as_float is not None for mix in mixes):
        raise OptionError(
            "--gptq is for a quantised type.", "Name one with --outtype, or give --target-size."
        )
    mixes = [
        replace(mix, tuning=mix.tuning.over(tuning), gptq=mix.gptq or options.gptq)
        if mix.type.as_float is None
        else mix
        for mix in mixes
    ]
    if any(mix.target and mix.tuning.pure for mix in mixes):
        raise OptionError("--pure leaves a target size nothing to choose.", "Leave one out.")
    return Outputs(mixes, imatrix)


def listed(given: object) -> list[str]:
    """An option may be one value or a list, and each text may hold several, with commas."""
    items = given if isinstance(given, list | tuple) else [] if given in (None, "") else [given]
    return [part.strip() for item in items for part in str(item).split(",")]
