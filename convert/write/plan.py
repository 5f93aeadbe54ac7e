"""Decide everything about each GGUF, down to each byte's offset, before a weight is read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property

from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, Keys

from ...measure.coverage import EMBEDDINGS, OUTPUT, Coverage, match_imatrix
from ...measure.imatrix import Imatrix
from ...measure.overlap import imatrix_sketch_keys
from ...options.output import UNSPLIT, ShardOptions
from ...quant.mix import Mix, usual_mix
from ...quant.types import FLOATS, KEPT_TYPES
from ...report import OptionError, Reporter, human_size, some_of
from ...storage.disk.input import LocalFile
from ...storage.gguf.header import Metadata, byte_size, layer_of, pre_encoded
from ...storage.gguf.splitting import FileLayout, TensorEntry, lay_out_files
from ...storage.gguf.types import tensor_type
from ...storage.tensor import LazyTensor
from ..content import ModelContent
from .choose import (
    Chooser,
    ChosenTypes,
    Fallback,
    Types,
    float_type,
    report_fallbacks,
    source_precision,
    unquantised,
)
from .packed import (
    activation_keys,
    exact_types,
    not_kept,
    own_mix,
    packed_tensors,
    require_kept,
    scale_name,
    warn_of_second_rounding,
)

_KEYS_OF_THE_ROUNDING = ("quantize.imatrix.", "glmtool.imatrix.", "glmtool.gptq.")
IGNORE_IMATRIX = (*FLOATS, GGMLQuantizationType.Q8_0)


@dataclass(frozen=True)
class Layout:
    """The layout of one output, which is one file or several shards."""

    mix: Mix | None
    """None for a vocabulary alone, and for a copy."""
    files: list[FileLayout]
    fallbacks: Mapping[str, Fallback] = field(default_factory=dict)
    uses_gptq: bool = False
    """False, even with --gptq, if that covers none of its types."""
    packed: Mapping[str, LazyTensor] = field(default_factory=dict)
    """The tensors that keep a quantised checkpoint's values, in their types, and their scales."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @cached_property
    def types(self) -> Types:
        infos = (info for file in self.files for info in file.tensors.values())
        return {info.name: tensor_type(info.type) for info in infos}


@dataclass(frozen=True)
class GptqScope:
    """What GPTQ will cover, and the keys that say so in a header. A plan must allow for both."""

    tensors: frozenset[str]
    types: frozenset[GGMLQuantizationType]
    keys: Metadata


@dataclass(frozen=True)
class PlanSettings:
    """What decides a file's layout, besides the content and the mix."""

    shards: ShardOptions = UNSPLIT
    allow_requantize: bool = False
    imatrix: Imatrix | None = None
    imatrix_is_pending: bool = False
    """True before calibration has made the imatrix. Such a plan gives sizes, and is not written."""
    gptq: GptqScope | None = None
    copies: bool = False
    """True if there is no mix, because every tensor keeps its type."""
    warns_of_rounding: bool = True

    def coverage(self, content: ModelContent) -> Coverage:
        """Find the tensors that have calibration data, or that will have."""
        if self.imatrix:
            return match_imatrix(self.imatrix, content.tensors)
        if self.imatrix_is_pending:
            not_run = {None, *content.mtp_layers}
            layers = (name for name in content.tensors if layer_of(name) not in not_run)
            return Coverage(will_be_calibrated=frozenset([*layers, content.head]))
        return Coverage(will_be_calibrated=self.gptq.tensors if self.gptq else frozenset())


_PLAIN = PlanSettings()


@dataclass(frozen=True)
class Plan:
    """A model's content, and where each of its bytes goes in each output."""

    content: ModelContent
    layouts: list[Layout]
    coverage: Coverage = field(default_factory=Coverage)
    imatrix: Imatrix | None = None

    @property
    def inputs(self) -> list[LocalFile]:
        return [*self.content.inputs, *([self.imatrix.file] if self.imatrix else [])]


def make_plan(
    content: ModelContent, mixes: Sequence[Mix], reporter: Reporter, settings: PlanSettings = _PLAIN
) -> Plan:
    """Choose each tensor's type and offset for every output file.

    With no mix, there is one file in the source's own precision, or its own quantisation.
    """
    tensors, shards, imatrix = content.tensors, settings.shards, settings.imatrix
    if not tensors:
        return Plan(content, [Layout(None, lay_out_files(content.metadata, [], shards))])
    if settings.copies:
        return plan_copy(content, shards)
    precision = source_precision(tensors.values())
    exact = exact_types(content)
    own = None if mixes else own_mix(content, exact)
    decoded = {} if mixes or own else not_kept(content, exact)
    mixes = mixes or [own or usual_mix(precision.name)]
    if imatrix and (own or not any(mix.is_quantised for mix in mixes)):
        raise OptionError("--imatrix is for a quantised type.", "Name one with --outtype.")
    coverage = settings.coverage(content)
    if names := sorted(coverage.with_unused_experts):
        reporter.notice(f"Some experts of {some_of(names, 3)} never fired during calibration.")
    metadata = pre_encoded(content.metadata)
    before = content.stored_types or {n: float_type(t, precision) for n, t in tensors.items()}

    layouts, chooser = [], None
    with ExitStack() as stack:
        for mix in mixes:
            if mix.type in KEPT_TYPES:
                require_kept(mix, exact)
            if (kind := mix.type.as_float) is not None and content.stored_types is None:
                choice = ChosenTypes({n: float_type(t, kind) for n, t in tensors.items()}, decoded)
                report_fallbacks(mix, choice.types, decoded, reporter)
            else:
                if chooser is None:
                    model = stack.enter_context(unquantised(metadata, tensors, before))
                    chooser = Chooser(model, tensors, before, coverage, reporter)
                keeps = own or mix.type in KEPT_TYPES
                choice = chooser.keep(mix, exact) if keeps else chooser.choose(mix)
            if not settings.allow_requantize:
                _refuse_requantising(before, choice.types, mix)
            keys = _gptq_keys(content, choice.types, settings.gptq) if mix.gptq else {}
            header = {**_with_type(metadata, mix, imatrix), **keys}
            header |= activation_keys(content, choice.types)
            packed = packed_tensors(content, choice.types)
            files = lay_out_files(header, _entries(content, choice.types, packed), shards)
            warn_of_large_shards(files, shards, reporter)
            if imatrix:
                _report_without_data(mix, choice.types, content, coverage, reporter)
            if mix.gptq and settings.gptq:
                _report_uncovered(mix, choice.types, settings.gptq, reporter)
            layouts.append(Layout(mix, files, choice.fallbacks, bool(keys), packed))
    outputs = ((mix, layout.types) for mix, layout in zip(mixes, layouts, strict=True))
    if settings.warns_of_rounding:
        warn_of_second_rounding(content, outputs, reporter)
    return Plan(content, layouts, coverage, imatrix)


def plan_copy(content: ModelContent, shards: ShardOptions) -> Plan:
    """Plan one file in which every tensor keeps its type."""
    entries = _entries(content, {name: tensor.type for name, tensor in content.tensors.items()}, {})
    named = replace(content, file_name=lambda _: content.file_name("COPY"))
    return Plan(named, [Layout(None, lay_out_files(content.metadata, entries, shards))])


def warn_of_large_shards(
    files: Sequence[FileLayout], shards: ShardOptions, reporter: Reporter
) -> None:
    """Warn if a tensor, or the metadata, makes a shard larger than its limit."""
    largest = max(files, key=lambda file: file.size)
    if shards.max_size and largest.size > shards.max_size:
        reporter.warning(
            f"{next(iter(largest.tensors), 'The metadata')} cannot be divided, so its shard takes "
            f"{human_size(largest.size)}, over the limit of {human_size(shards.max_size)}."
        )


def _entries(
    content: ModelContent, types: Types, packed: Mapping[str, LazyTensor]
) -> Iterator[TensorEntry]:
    for name, tensor in content.tensors.items():
        yield TensorEntry(name, tensor.shape, types[name], byte_size(types[name], tensor.weights))
        if name in packed and (scale := packed.get(scale_name(name))):
            size = byte_size(scale.type, scale.weights)
            yield TensorEntry(scale_name(name), scale.shape, scale.type, size)


def _gptq_keys(content: ModelContent, types: Types, scope: GptqScope | None) -> Metadata:
    """Return GPTQ's keys, unless it covers none of the tensors that change to these types."""
    is_covered = scope and any(
        types[name] in scope.types and types[name] != content.tensors[name].type
        for name in types.keys() & {*scope.tensors, *EMBEDDINGS}
    )
    return scope.keys if scope and is_covered else {}


def _report_without_data(
    mix: Mix, types: Types, content: ModelContent, coverage: Coverage, reporter: Reporter
) -> None:
    """Name each tensor whose type would have used an imatrix's data, and that has none."""
    told = {*coverage.names, *coverage.excluded, *EMBEDDINGS}  # an embedding is only looked up
    layers_of: dict[str, list[str]] = {}
    is_usual = True
    for name, kind in types.items():
        if name not in told and kind not in (*IGNORE_IMATRIX, content.tensors[name].type):
            layer = layer_of(name)
            kind_of_tensor = name.removeprefix(f"blk.{layer}.").removesuffix(".weight")
            layers_of.setdefault(kind_of_tensor, []).extend([] if layer is None else [str(layer)])
            is_usual &= name == OUTPUT or layer in content.mtp_layers  # calibration skips those
    names_in: dict[str, list[str]] = {}
    for name, layers in layers_of.items():
        names_in.setdefault(", ".join(layers), []).append(name)
    groups = (", ".join(names) + f" in layer {n}" * bool(n) for n, names in names_in.items())
    if lacking := "; ".join(groups):
        say = reporter.notice if is_usual else reporter.warning
        say(f"In {mix.name}, the imatrix has no data for {lacking}.")


def _report_uncovered(mix: Mix, types: Types, scope: GptqScope, reporter: Reporter) -> None:
    for kind in sorted({*types.values()} - {*FLOATS, *scope.types}):
        names = [name for name, its in types.items() if its == kind]
        reporter.notice(
            f"In {mix.name}, {some_of(names, 2)}: plain rounding, because GPTQ does not cover "
            f"{kind.name}."
        )


def _with_type(metadata: Metadata, mix: Mix, imatrix: Imatrix | None) -> Metadata:
    kept = {k: value for k, value in metadata.items() if not k.startswith(_KEYS_OF_THE_ROUNDING)}
    return {
        **kept,
        Keys.General.FILE_TYPE: mix.type.number,
        Keys.General.QUANTIZATION_VERSION: GGML_QUANT_VERSION,
        **(
            imatrix.metadata() | imatrix_sketch_keys(None, [imatrix])
            if imatrix and mix.is_quantised
            else {}
        ),
    }


def _refuse_requantising(before: Types, after: Types, mix: Mix) -> None:
    if again := [name for name, kind in before.items() if kind not in (*FLOATS, after[name])]:
        raise OptionError(
            f"{mix.name} would re-encode tensors that are already quantised, such as {again[0]} "
            f"({before[again[0]].name}), and the errors add up.",
            "Start from a 16-bit file, or pass --allow-requantize.",
        )
