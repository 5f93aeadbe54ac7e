"""Put the options that were typed over those that the config file has for a model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..options.declare import call_with, leaves
from ..options.running import ModelSettings, ServerOptions
from .models import TemplateFlags

if TYPE_CHECKING:
    from ..library.config.reading import ConfiguredModel

Given = dict[str, Any]
"""The values of the flags that were typed, by the names of their fields."""


class ConfiguredChoice(NamedTuple):
    """The model that a name means to `chat` and `launch`, and its settings."""

    model: str | None
    table: "ConfiguredModel | None"
    settings: ModelSettings


def use_config(path: Path | None) -> None:
    """Make --config the config file of this process and of its children, for the library too."""
    from ..library.config.reading import CONFIG_VARIABLE

    if path:
        os.environ[CONFIG_VARIABLE] = str(path.absolute())


def typed_settings(given: Given) -> Given:
    """Keep the options that the config file has keys for, and read the template's flags."""
    fields = {each.name for group in (ServerOptions, ModelSettings) for each in leaves(group)}
    typed, flags = (
        {name: given[name] for name in fields & set(given)},
        call_with(TemplateFlags, given),
    )
    if "template_file" in given:
        typed["template"] = flags.source()
    if "template_json" in given:
        typed["template_arguments"] = flags.arguments()
    return typed


def configured_choice(
    name: str | None, typed: Given, *, by_model: bool, **defaults: Any
) -> ConfiguredChoice:
    """Look a name up in the config file. No name is its default model, if it has one.

    Only a model with a table there gets the file's options. `defaults` yield to those. With
    `by_model`, a model's own name or path finds its table too.
    """
    from ..library.tables import configured_model

    table = configured_model(name, by_model=by_model)
    settings = call_with(ModelSettings, {**defaults, **(table.values if table else {}), **typed})
    return ConfiguredChoice(table.model_for(name) if table else name, table, settings)
