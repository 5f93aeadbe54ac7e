"""Open a checkpoint, with any LoRA adapter on it and any tokenizer from elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....library.resolve import open_source
from ....options.convert import SourceOptions
from ....report import (
    GlmtoolError,
    NeedsOptionError,
    NotFoundError,
    OptionError,
    Reporter,
    UnsupportedError,
)
from ....storage.source import Source
from ....vocab import has_tokenizer
from . import lora
from .config import Config
from .dequantise import lazy_tensors
from .lora_config import CONFIG_FILE, read_adapter_config
from .names import Renames, with_plain_names
from .quantised.optional_parts import require_optional_parts
from .quantised.settings import read_quantisation
from .shards import MODEL_FILES, find_tensors
from .stacked import unstack_experts
from .templates import read_templates
from .weights import Weights

GENERATION_CONFIG = "generation_config.json"


@dataclass(frozen=True)
class Checkpoint:
    """The folders or Hub repositories that one model is read from."""

    model: Source
    adapter: lora.Adapter | None = None
    chosen_tokenizer: Source | None = None
    chatglm_version: int | None = None
    """What the user has said of it, for whatever reads it again."""

    @property
    def source(self) -> Source:
        """The source that the user named. The GGUF gets its name and its model card."""
        return self.adapter.source if self.adapter else self.model

    @property
    def sources(self) -> list[Source]:
        """All sources, in the order that they are searched for a template or a config."""
        ordered = (self.source, self.chosen_tokenizer, self.model)
        return [source for source in dict.fromkeys(ordered) if source]

    @property
    def tokenizer(self) -> Source:
        return self.chosen_tokenizer or (self.model if self.borrower else self.source)

    @property
    def borrower(self) -> Source | None:
        """The named source if it has no tokenizer of its own. Its added tokens still count."""
        return None if has_tokenizer(self.source) else self.source

    def config(self) -> Config:
        if not self.model.has("config.json"):
            cause = f"{self.model.location} has no config.json, so it is not a checkpoint."
            raise NotFoundError(cause)
        return Config.read(self.model, "config.json")

    def generation_config(self) -> Config:
        source = next((each for each in self.sources if each.has(GENERATION_CONFIG)), self.model)
        return Config.read(source, GENERATION_CONFIG)

    def stop_configs(self) -> dict[str, Mapping[str, Any]]:
        """Return the configs that may name stop tokens, by where each is."""
        return {each.where: each.values for each in (self.config(), self.generation_config())}

    def image_processor(self) -> Config:
        """Read the settings for scaling images.

        transformers once kept these settings in a file of their own, and now nests them.
        """
        own, shared = "preprocessor_config.json", "processor_config.json"
        for source in self.sources:
            if (nested := Config.read(source, shared).section("image_processor")).values:
                return nested
            if source.has(own):
                return Config.read(source, own)
        return Config.read(self.model, own)

    def templates(self) -> dict[str, str]:
        """Return the chat templates by name, from the first source that has any."""
        return next(filter(None, map(read_templates, self.sources)), {})

    def weights(self, config: Config, ends: tuple[str, str], renames: Renames) -> Weights:
        """Open the weights under their plain names: dequantised, unstacked and merged."""
        try:
            quantisation = read_quantisation(config, self.model)
        except UnsupportedError as error:
            if not self.adapter:
                raise
            raise NeedsOptionError(error.cause, "Name the 16-bit model with --base.") from error
        require_optional_parts(saved := find_tensors(self.model), quantisation.targets)
        stored = with_plain_names(saved, self.model.location, renames)
        tensors = unstack_experts(lazy_tensors(stored, quantisation))
        if self.adapter:
            tensors = lora.merge(tensors, config, self.adapter, ends, renames)
        return Weights(tensors, self.model.location)


def open_checkpoint(
    options: SourceOptions, reporter: Reporter, opened: Source | None = None
) -> Checkpoint:
    """Open the source that the options name, with its base and its tokenizer if any."""
    base, tokenizer, stream = options.base, options.tokenizer, options.stream
    source = opened or open_source(options.source, options.revision, reporter, stream=stream)
    chosen = None if tokenizer is None else open_source(tokenizer, None, reporter)
    if not source.has(CONFIG_FILE):
        if base is not None:
            raise OptionError(f"{source.location} has no {CONFIG_FILE}, so it takes no --base.")
        return Checkpoint(source, None, chosen)
    adapter = lora.Adapter(source, read_adapter_config(source))
    if base is None:
        return Checkpoint(_named_base(adapter, reporter, stream), adapter, chosen)
    return Checkpoint(open_source(base, None, reporter, stream=stream), adapter, chosen)


def _named_base(adapter: lora.Adapter, reporter: Reporter, stream: bool) -> Source:
    location, config = adapter.source.location, adapter.config
    if any(map(adapter.source.has, MODEL_FILES)):
        raise NeedsOptionError(
            f"{location} has both an adapter and whole weights, which may already include it.",
            f"To merge the two, pass --base {location}. Otherwise remove {CONFIG_FILE}.",
        )
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not name or not isinstance(name, str):
        raise NeedsOptionError(f"{config.where} names no base model.", "Name it with --base.")
    # An adapter from the Hub may name a Hub id as its base, but not a folder of this machine.
    remote = adapter.source.is_remote
    try:
        pinned = str(revision) if revision and (remote or not Path(name).is_dir()) else None
        return open_source(name, pinned, reporter, hub_only=remote, stream=stream)
    except GlmtoolError as error:
        raise NeedsOptionError(
            f"The base of {location} cannot be opened: {error}", "Name it with --base."
        ) from error
