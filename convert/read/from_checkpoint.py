"""Gather a GGUF's content from a checkpoint: keys, tensors, vocabulary, stop tokens and name."""

from collections.abc import Mapping
from dataclasses import replace

from gguf import Keys

from ...eog import StopToken, find_stop_tokens, require_end_of_turn, stop_metadata
from ...markup.templates.files import read_template_file
from ...markup.templates.template import Template
from ...options.convert import ContentOptions
from ...report import NeedsOptionError, Reporter
from ...storage.disk.input import LocalFile
from ...storage.gguf.header import Metadata
from ...storage.read_ahead import reading_ahead
from ...storage.tensor import LazyTensor
from ...vocab import Vocab, read_vocab
from ..content import ModelContent
from .checkpoint.card import read_card
from .checkpoint.checkpoint import Checkpoint
from .checkpoint.completeness import require_complete
from .checkpoint.templates import DEFAULT
from .general import NameParts, identity_metadata, sampling_metadata, size_label, template_metadata
from .model import read_model
from .overrides import gives_licence, read_overrides, with_corrections


def read_checkpoint(
    checkpoint: Checkpoint, options: ContentOptions, reporter: Reporter, *, read_ahead: bool = False
) -> ModelContent:
    """Read a checkpoint as a GGUF's metadata and lazy tensors.

    With `read_ahead`, the disk fetches the first tensors while the vocabulary is read.
    """
    chosen = options.chat_template and read_template_file(options.chat_template)
    overrides = options.metadata and read_overrides(options.metadata)
    has_licence = gives_licence(overrides)
    model = read_model(checkpoint, options, reporter)
    require_complete(checkpoint, options, has_licence)
    card = read_card(checkpoint.source, reporter, needs_licence=not has_licence)
    with reading_ahead(model.tensors.values() if read_ahead else ()):
        vocab = read_vocab(
            checkpoint.tokenizer,
            model.vocab_size,
            reporter,
            borrower=checkpoint.borrower,
            pre_tokenizer=options.pre_tokenizer,
            appended=model.appended_tokens,
        )
    # A chosen template replaces them all, or llama.cpp would prefer a stale one for tools.
    templates = {DEFAULT: chosen} if chosen else checkpoint.templates()
    if vocab.add_bos and vocab.begins_with_glm_prefix(templates.get(DEFAULT, "")):
        # The template writes the prefix, and other programs would put a BOS before it.
        vocab = replace(vocab, add_bos=False)
    stops = _find_stops(checkpoint, vocab, templates.get(DEFAULT), options, reporter)
    source = checkpoint.source
    name = NameParts.parse(source.name, size_label(model.tensors))
    metadata: Metadata = {
        Keys.General.ARCHITECTURE: model.architecture,
        **identity_metadata(name, source.repo_id, card),
        **sampling_metadata(checkpoint.generation_config(), reporter),
        **model.metadata,
        **vocab.metadata(),
        **stop_metadata(stops, templates.values(), reporter),
        **template_metadata(templates),
    }
    metadata = with_corrections(metadata, overrides, options.model_name)
    nested = _nested_shards(model.tensors)
    stamps = [*(s.fingerprint() for s in checkpoint.sources), *(repr(f.stamp()) for f in nested)]
    return ModelContent(
        architecture=model.architecture,
        metadata=metadata,
        tensors=model.tensors,
        file_name=name.as_in(metadata).file_name,
        stop_tokens=stops,
        fingerprint=" ".join(stamps),
        source_files=[*(file for s in checkpoint.sources for file in s.model_files()), *nested],
        inputs=[file for source in checkpoint.sources for file in source.inputs.values()],
    )


def _nested_shards(tensors: Mapping[str, LazyTensor]) -> list[LocalFile]:
    """Return the weights that a checkpoint on this machine keeps in a subfolder."""
    files = dict.fromkeys(extent[:2] for tensor in tensors.values() for extent in tensor.extents)
    return [source.local(file) for source, file in files if "/" in file and not source.is_remote]


def _find_stops(
    checkpoint: Checkpoint,
    vocab: Vocab,
    jinja: str | None,
    options: ContentOptions,
    reporter: Reporter,
) -> list[StopToken]:
    origin = "--chat-template" if options.chat_template else checkpoint.source.location
    template = Template(jinja, origin, vocab.control, vocab.role_spellings) if jinja else None
    if template and options.chat_template:  # a chosen template must render; the model's need not
        template.text([{"role": "user", "content": "Hello"}])
    if template and not options.eog:
        require_end_of_turn(template)
    stops = find_stop_tokens(vocab, template, checkpoint.stop_configs(), reporter, options.eog)
    if not stops:
        raise NeedsOptionError(
            f"{checkpoint.source.location} names no stop token, so the model would never stop.",
            "Name one with --eog.",
        )
    return stops
