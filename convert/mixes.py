"""The outputs that were asked for, from the options and from a recipe."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..options.convert import TypeOptions
from ..quant.mix import Mix, TensorTypeOverrides, parse_type_overrides, usual_mix
from ..report import OptionError
from .targets import Methods, MixRequest, request_of_bits, request_of_size


class Outputs(NamedTuple):
    """The files that a conversion is to write."""

    mixes: list[Mix | MixRequest]
    """An empty list stands for the source's own precision."""
    imatrix: Path | None


def read_outputs(options: TypeOptions) -> Outputs:
    """List the outputs that the options and their recipe name, and refuse contradictions."""
    overrides = parse_type_overrides(
        options.tensor_types, options.output_tensor_type, options.token_embedding_type, options.pure
    )
    names = listed(options.outtype)
    is_auto = [name.lower() for name in names] == ["auto"]
    named: list[Mix | MixRequest] = [] if is_auto else list(map(usual_mix, names))
    named += map(request_of_size, listed(options.target_size))
    named += map(request_of_bits, listed(options.target_bpw))
    methods = Methods(options.best, options.gptq or None, options.size_only)
    mixes, imatrix = list(map(methods.applied_to, dict.fromkeys(named))), options.imatrix
    if options.recipe:
        from .recipe import read_recipe  # pydantic is slow to import

        more, its_imatrix = read_recipe(options.recipe, methods)
        mixes, imatrix = mixes + more, imatrix or its_imatrix
        _require_distinct([mix.name for mix in mixes], options.recipe)
    if overrides != TensorTypeOverrides() and not any(mix.is_quantised for mix in mixes):
        raise OptionError(
            "--tensor-type, --output-tensor-type, --token-embedding-type and --pure change a "
            "quantised type.",
            "Name one with --outtype.",
        )
    if (options.gptq or options.best) and not any(mix.is_quantised for mix in mixes):
        raise OptionError(
            f"{'--best' if options.best else '--gptq'} is for a quantised type.",
            "Name one with --outtype, or give --target-size.",
        )
    mixes = [
        replace(mix, overrides=mix.overrides.over(overrides)) if mix.is_quantised else mix
        for mix in mixes
    ]
    if any(isinstance(mix, MixRequest) and mix.overrides.pure for mix in mixes):
        raise OptionError(
            "--pure leaves --best or a target size nothing to choose.", "Leave one out."
        )
    if options.size_only and not (options.best or any(isinstance(m, MixRequest) for m in mixes)):
        raise OptionError("--size-only needs --best, --target-size or --target-bpw.")
    return Outputs(mixes, imatrix)


def _require_distinct(names: list[str], recipe: Path) -> None:
    """Many disks, and every program that finds a file by its type, ignore letter case."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(name.upper(), name)) != name:
            raise OptionError(
                f"The outputs {other} and {name} differ only in letter case.",
                f"Rename or remove [outputs.{name}] in {recipe}.",
            )


def listed(given: object) -> list[str]:
    """List an option's values. It may be one or a list, and a text may hold several."""
    items = given if isinstance(given, list | tuple) else [] if given in (None, "") else [given]
    return [part.strip() for item in items for part in str(item).split(",")]
