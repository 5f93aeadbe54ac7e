"""The outputs that were asked for, from the options and from a recipe."""

from dataclasses import replace

from ..options.convert import TypeOptions
from ..quant.mix import Mix, Tuning, read_tuning, usual_mix
from ..report import OptionError


def read_mixes(options: TypeOptions) -> list[Mix]:
    """An empty list stands for the source's own precision."""
    tuning = read_tuning(
        options.tensor_types, options.output_tensor_type, options.token_embedding_type, options.pure
    )
    lists = [options.outtype] if isinstance(options.outtype, str) else options.outtype or ()
    names = [name for each in lists if each for name in each.split(",")]
    is_auto = [name.lower() for name in names] == ["auto"]
    mixes = [] if is_auto else list(dict.fromkeys(map(usual_mix, names)))
    if options.recipe:
        from .recipe import read_recipe  # pydantic is slow to import

        mixes += read_recipe(options.recipe)
    if tuning != Tuning() and all(mix.type.as_float is not None for mix in mixes):
        raise OptionError(
            "--tensor-type, --output-tensor-type, --token-embedding-type and --pure change a "
            "quantised type.",
            "Name one with --outtype.",
        )
    return [
        replace(mix, tuning=mix.tuning.over(tuning)) if mix.type.as_float is None else mix
        for mix in mixes
    ]
