"""What `convert` would have written for a checkpoint, found without its weights."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gguf import Keys

from ..convert.read.checkpoint.checkpoint import Checkpoint
from ..convert.read.checkpoint.completeness import find_uncached
from ..convert.read.families.parts.decoder import MAX_VOCAB
from ..convert.read.general import template_metadata
from ..convert.read.model import read_model
from ..eog.rules import StopToken, source_stops
from ..markup.templates.template import Template
from ..model.model_file import ModelFile
from ..options.convert import ContentOptions
from ..report import GlmtoolError, Quiet
from ..storage.gguf.header import Metadata, layer_of
from ..vocab import Vocab, read_vocab
from ..vocab.settings import read_settings

# Converters save each of these groups as one tensor or as several.
_FUSED_OR_NOT = re.compile(
    r"\b(?:(?P<qkv>attn_(q|k|v|qkv))|(?P<kv>attn_(k|v|kv)_b)|(?P<up>ffn_(gate|up|gate_up)_exps))\b"
)


@dataclass(kw_only=True)
class Reference:
    """The metadata, tensor names and vocabulary that a GGUF is compared with under --source."""

    checkpoint: Checkpoint
    templates: Metadata
    architecture: str | None = None
    mathematics: Metadata = field(default_factory=dict)
    """The keys that decide what the model computes. Empty for a family that we do not convert."""
    tensors: list[str] = field(default_factory=list)
    vocab: Vocab | None = None
    unchecked: list[str] = field(default_factory=list)

    @property
    def location(self) -> str:
        return self.checkpoint.source.location

    def stop_tokens(self, vocab: Vocab, fallback: Template | None) -> list[StopToken]:
        """The checkpoint's stop tokens in the GGUF's vocabulary, which works for any family."""
        roles = self.vocab.roles if self.vocab else read_settings(self.checkpoint.tokenizer).roles
        jinja = self.templates.get(Keys.Tokenizer.CHAT_TEMPLATE)
        template = Template(jinja, self.location) if isinstance(jinja, str) else fallback
        return source_stops(vocab, roles, template, self.checkpoint.stop_configs())


def read_reference(checkpoint: Checkpoint, rows: int, pre_tokenizer: str | None) -> Reference:
    """Read what a checkpoint says that its GGUF should hold.

    `rows` and `pre_tokenizer` are the GGUF's, and are used if the checkpoint has none.
    """
    checkpoint.config()
    templates = template_metadata(checkpoint.templates())
    reference = Reference(checkpoint=checkpoint, templates=templates)
    quiet, appended, unchecked = Quiet(), (), reference.unchecked
    if files := [source.describe(file) for source, file in find_uncached(checkpoint)]:
        unchecked.append(f"anything in {', '.join(files)}, which the cache lacks.")
    try:
        # An adapter changes no setting, and reading one would need its base's weights.
        model = read_model(
            replace(checkpoint, adapter=None), ContentOptions(vocab_only=True), quiet
        )
    except GlmtoolError as error:
        unchecked.append(f"the tensors and the settings against the source: {error.cause}")
    else:
        reference.architecture, reference.mathematics = model.architecture, model.metadata
        reference.tensors = model.tensor_names()
        rows, appended = max(rows, model.vocab_size), model.appended_tokens
    try:
        reference.vocab = read_vocab(
            checkpoint.tokenizer,
            min(rows, MAX_VOCAB),
            quiet,
            borrower=checkpoint.borrower,
            appended=appended,
            unrecognised=pre_tokenizer,
        )
    except GlmtoolError as error:
        unchecked.append(f"the vocabulary against the source: {error.cause}")
    return reference


def wanted_in(model: ModelFile, names: Iterable[str]) -> list[str]:
    """Return those of the source's tensors that this file should have, if it is only a part."""
    left_out = range(model.trunk_layers if model.is_mtp_alone else 0)
    return [name for name in names if (layer := layer_of(name)) is None or layer not in left_out]


def lost_tensors(wanted: Iterable[str], present: Iterable[str], layers: int) -> list[str]:
    """The wanted tensors that are absent. Layers from `layers` on (MTP) may be left out."""

    def unfused(name: str) -> str:
        return _FUSED_OR_NOT.sub(lambda part: f"<{part.lastgroup}>", name)

    found = set(map(unfused, present))
    return [n for n in wanted if unfused(n) not in found and (layer_of(n) or 0) < layers]
