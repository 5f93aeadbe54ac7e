"""What `convert` would have written for a checkpoint, found without its weights."""

from dataclasses import dataclass, field, replace

from gguf import Keys

from ..convert.checkpoint.checkpoint import Checkpoint
from ..convert.families.decoder import MAX_VOCAB
from ..convert.general import template_metadata
from ..convert.model import read_model
from ..convert.options import Options
from ..eog import StopToken, find_stop_tokens
from ..markup.template import Template
from ..report import GlmtoolError, Reporter
from ..storage.header import Metadata
from ..vocab import Vocab, has_tokenizer, read_vocab
from ..vocab.settings import read_settings


@dataclass(kw_only=True)
class Reference:
    checkpoint: Checkpoint
    templates: Metadata
    architecture: str | None = None
    mathematics: Metadata = field(default_factory=dict)
    """Empty for an architecture that we do not convert."""
    tensors: list[str] = field(default_factory=list)
    vocab: Vocab | None = None
    unchecked: list[str] = field(default_factory=list)

    @property
    def location(self) -> str:
        return self.checkpoint.source.location

    def stop_tokens(self, vocab: Vocab, fallback: Template | None) -> list[StopToken]:
        """In the file's own vocabulary, so that any architecture's can be found."""
        checkpoint = self.checkpoint
        if self.vocab:
            roles = self.vocab.roles
        else:
            named = read_settings(checkpoint.tokenizer).roles.items()
            roles = {role: vocab.tokens.index(text) for role, text in named if text in vocab.tokens}
        vocab = replace(vocab, roles={r: t for r, t in roles.items() if t < len(vocab.tokens)})
        template = fallback
        if isinstance(jinja := self.templates.get(Keys.Tokenizer.CHAT_TEMPLATE), str):
            template = Template(jinja, self.location, vocab.control, vocab.role_spellings)
        configs = {c.where: c.values for c in (checkpoint.config(), checkpoint.generation_config())}
        return find_stop_tokens(vocab, template, configs, Reporter())


def read_reference(checkpoint: Checkpoint, rows: int, pre_tokenizer: str | None) -> Reference:
    """`rows` and `pre_tokenizer` are the file's, for where the checkpoint does not tell."""
    checkpoint.config()
    quiet, version = Reporter(), None
    reference = Reference(
        checkpoint=checkpoint, templates=template_metadata(checkpoint.templates())
    )
    try:
        # An adapter changes no setting, and reading one would need its base's weights.
        model = read_model(replace(checkpoint, adapter=None), Options(vocab_only=True), quiet)
    except GlmtoolError as error:
        cause = str(error).partition(" The supported ones")[0]
        reference.unchecked.append(f"the tensors and the settings against the source: {cause}")
    else:
        reference.architecture, reference.mathematics = model.architecture, model.metadata
        reference.tensors = model.tensor_names()
        rows, version = max(rows, model.vocab_size), model.chatglm_version
    borrower = None if has_tokenizer(checkpoint.source) else checkpoint.source
    try:
        reference.vocab = read_vocab(
            checkpoint.tokenizer,
            min(rows, MAX_VOCAB),
            quiet,
            borrower=borrower,
            chatglm_version=version,
            unrecognised=pre_tokenizer,
        )
    except GlmtoolError as error:
        cause = str(error).partition(". ")[0]  # its remedy is an option of `convert`
        reference.unchecked.append(f"the vocabulary against the source: {cause.rstrip('.')}.")
    return reference
