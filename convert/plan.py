"""Decide everything about a GGUF, down to each byte's offset, before a weight is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, Keys

from ..eog import StopToken, find_stop_tokens, stop_metadata
from ..markup.template import Template
from ..report import GlmtoolError, Reporter, excerpt, some_of
from ..storage.header import Metadata, TensorInfo, aligned, encode_header
from ..storage.source import Source
from ..vocab import Vocab, read_vocab
from .checkpoint.card import read_card
from .checkpoint.config import Config
from .checkpoint.templates import DEFAULT, read_templates
from .checkpoint.tensor import LazyTensor
from .checkpoint.weights import Weights
from .families import find_family
from .general import Name, identity_metadata, sampling_metadata, template_metadata
from .quant.types import FILE_TYPES, source_precision, tensor_type

_MAX_VOCAB = 4_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    outtype: GGMLQuantizationType | None = None
    vocab_only: bool = False
    pre_tokenizer: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    architecture: str
    name: Name
    outtype: GGMLQuantizationType | None
    """None when there are no tensors."""
    stop_tokens: list[StopToken]
    header: bytes
    tensors: list[tuple[TensorInfo, LazyTensor]]
    weight_files: list[str]

    @property
    def size(self) -> int:
        return len(self.header) + sum(aligned(info.size) for info, _ in self.tensors)

    @property
    def parameters(self) -> int:
        return sum(tensor.weights for _, tensor in self.tensors)


def make_plan(source: Source, options: Options, reporter: Reporter) -> Plan:
    """The cheap checks come first, so that most refusals need only config.json."""
    config = _read_config(source)
    family = find_family(config)
    mathematics = family.metadata(config)

    tensors: dict[str, LazyTensor] = {}
    outtype, weight_files = None, []
    if not options.vocab_only:
        _refuse_quantised(config)
        weights = Weights(source)
        tensors = dict(family.tensors(config, weights))
        weights.require_all_used()
        weight_files = sorted(weights.files)
        outtype = source_precision(tensors.values()) if options.outtype is None else options.outtype
    infos = [] if outtype is None else _lay_out(tensors, outtype, reporter)

    vocab = _read_vocab(source, config, mathematics, options, reporter)
    templates = read_templates(source)
    generation = _read_config(source, "generation_config.json", required=False)
    stops = _find_stops(source, vocab, templates, (config, generation), reporter)
    name = Name.parse(source.name, sum(tensor.weights for tensor in tensors.values()))
    metadata: Metadata = {
        Keys.General.ARCHITECTURE: family.architecture,
        **identity_metadata(name, source.repo_id, read_card(source, reporter)),
        **sampling_metadata(generation, reporter),
        **_type_metadata(outtype),
        **{key.format(arch=family.architecture): value for key, value in mathematics.items()},
        **vocab.metadata(),
        **stop_metadata(stops, templates.values(), reporter),
        **template_metadata(templates),
    }
    return Plan(
        architecture=family.architecture,
        name=name,
        outtype=outtype,
        stop_tokens=stops,
        header=encode_header(metadata, infos),
        tensors=list(zip(infos, tensors.values(), strict=True)),
        weight_files=weight_files,
    )


def _read_config(source: Source, file: str = "config.json", required: bool = True) -> Config:
    if required and not source.has(file):
        raise GlmtoolError(f"{source.location} has no {file}, so it is not a checkpoint.")
    return Config(source.read_json(file), source.describe(file))


def _refuse_quantised(config: Config) -> None:
    quantisation = config.section("quantization_config")
    if quantisation.values or config.get("quantization_bit"):
        method = excerpt(quantisation.get("quant_method", "a method of its own"))
        raise GlmtoolError(
            f"{config.where} is for weights that are already quantised, with {method}. "
            "Use the model's 16-bit checkpoint."
        )


def _read_vocab(
    source: Source, config: Config, mathematics: Metadata, options: Options, reporter: Reporter
) -> Vocab:
    rows = mathematics[Keys.LLM.VOCAB_SIZE]
    assert isinstance(rows, int)
    if rows > _MAX_VOCAB:
        raise GlmtoolError(f"{config.where} has {rows:,} tokens, over the limit of {_MAX_VOCAB:,}.")
    is_chatglm = config.get("model_type") == "chatglm"
    return read_vocab(
        source, rows, reporter, pre_tokenizer=options.pre_tokenizer, is_chatglm=is_chatglm
    )


def _find_stops(
    source: Source,
    vocab: Vocab,
    templates: Mapping[str, str],
    configs: tuple[Config, ...],
    reporter: Reporter,
) -> list[StopToken]:
    template = None
    if DEFAULT in templates:
        template = Template(
            templates[DEFAULT], source.location, vocab.control, vocab.role_spellings
        )
    stops = find_stop_tokens(vocab, template, {c.where: c.values for c in configs}, reporter)
    if not stops:
        raise GlmtoolError(
            f"{source.location} names no stop token, so the model would never stop. "
            "Set eos_token_id in its config.json."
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
