"""Decide everything about a GGUF, down to each byte's offset, before a weight is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, Keys

from ..eog import StopToken, find_stop_tokens, stop_metadata
from ..markup.template import Template
from ..report import GlmtoolError, Reporter, some_of
from ..storage.header import Metadata, TensorInfo, aligned, encode_header
from ..storage.source import Source
from ..vocab import Vocab, has_tokenizer, read_vocab
from .checkpoint.card import read_card
from .checkpoint.checkpoint import Checkpoint
from .checkpoint.templates import DEFAULT
from .checkpoint.tensor import LazyTensor
from .general import Name, identity_metadata, sampling_metadata, size_label, template_metadata
from .model import read_model
from .options import Options
from .overrides import apply_overrides
from .quant.types import FILE_TYPES, source_precision, tensor_type


@dataclass(frozen=True, kw_only=True)
class Plan:
    architecture: str
    name: Name
    outtype: GGMLQuantizationType | None
    """None when there are no tensors."""
    stop_tokens: list[StopToken]
    header: bytes
    tensors: list[tuple[TensorInfo, LazyTensor]]
    files: list[tuple[Source, str]]

    @property
    def size(self) -> int:
        return len(self.header) + sum(aligned(info.size) for info, _ in self.tensors)

    @property
    def parameters(self) -> int:
        return sum(tensor.weights for _, tensor in self.tensors)


def make_plan(checkpoint: Checkpoint, options: Options, reporter: Reporter) -> Plan:
    model = read_model(checkpoint, options, reporter)
    tensors, outtype, infos = model.tensors, None, []
    if tensors:
        outtype = source_precision(tensors.values()) if options.outtype is None else options.outtype
        infos = _lay_out(tensors, outtype, reporter)

    vocab = read_vocab(
        checkpoint.tokenizer,
        model.vocab_size,
        reporter,
        borrower=None if has_tokenizer(checkpoint.source) else checkpoint.source,
        pre_tokenizer=options.pre_tokenizer,
        chatglm_version=model.chatglm_version,
    )
    # A chosen template replaces them all, or llama.cpp would prefer a stale one for tools.
    templates = (
        {DEFAULT: options.chat_template} if options.chat_template else checkpoint.templates()
    )
    stops = _find_stops(checkpoint, vocab, templates.get(DEFAULT), options, reporter)
    source = checkpoint.source
    name = Name.parse(source.name, size_label(tensors))
    metadata: Metadata = {
        Keys.General.ARCHITECTURE: model.architecture,
        **identity_metadata(name, source.repo_id, read_card(source, reporter)),
        **sampling_metadata(checkpoint.generation_config(), reporter),
        **_type_metadata(outtype),
        **model.metadata,
        **vocab.metadata(),
        **stop_metadata(stops, templates.values(), reporter),
        **template_metadata(templates),
    }
    if options.overrides:
        metadata = apply_overrides(metadata, options.overrides)
    return Plan(
        architecture=model.architecture,
        name=name.as_in(metadata),
        outtype=outtype,
        stop_tokens=stops,
        header=encode_header(metadata, infos),
        tensors=list(zip(infos, tensors.values(), strict=True)),
        files=model.files,
    )


def _find_stops(
    checkpoint: Checkpoint, vocab: Vocab, jinja: str | None, options: Options, reporter: Reporter
) -> list[StopToken]:
    origin = "--chat-template" if options.chat_template else checkpoint.source.location
    template = Template(jinja, origin, vocab.control, vocab.role_spellings) if jinja else None
    if template and options.chat_template:  # the model's own only earns a warning
        template.text([{"role": "user", "content": "Hello"}])
    configs = {c.where: c.values for c in (checkpoint.config(), checkpoint.generation_config())}
    stops = find_stop_tokens(vocab, template, configs, reporter, chosen=options.eog)
    if not stops:
        raise GlmtoolError(
            f"{checkpoint.source.location} names no stop token, so the model would never stop. "
            "Name one with --eog."
        )
    return stops


def _type_metadata(outtype: GGMLQuantizationType | None) -> Metadata:
    if outtype is None:
        return {}
    return {
        Keys.General.FILE_TYPE: int(FILE_TYPES[outtype]),
        Keys.General.QUANTIZATION_VERSION: GGML_QUANT_VERSION,
    }


def _lay_out(
    tensors: Mapping[str, LazyTensor], outtype: GGMLQuantizationType, reporter: Reporter
) -> list[TensorInfo]:
    infos, offset = [], 0
    for name, tensor in tensors.items():
        infos.append(TensorInfo(name, tensor.shape, tensor_type(tensor, outtype), offset))
        offset += aligned(infos[-1].size)
    usual = (outtype, GGMLQuantizationType.F32)
    if fallbacks := [info.name for info in infos if info.type not in usual]:
        reporter.notice(
            f"The rows of {some_of(fallbacks, 3)} do not divide into {outtype.name} blocks, "
            "so they are written as F16."
        )
    return infos
