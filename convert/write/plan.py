"""Decide everything about each GGUF, down to each byte's offset, before a weight is read."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, Keys

from ...measure.coverage import Coverage, match_imatrix
from ...measure.imatrix import Imatrix
from ...options.output import UNSPLIT, ShardOptions
from ...quant.mix import Mix, usual_mix
from ...quant.types import FLOATS
from ...report import OptionError, Reporter, human_size, some_of
from ...storage.disk.input import LocalFile
from ...storage.gguf.header import Metadata, byte_size, pre_encoded
from ...storage.gguf.splitting import FileLayout, TensorEntry, lay_out_files
from ...storage.tensor import LazyTensor
from ..content import ModelContent
from .choose import Chooser, ChosenTypes, Fallback, Types, float_type, source_precision, unquantised

_KEYS_OF_THE_ROUNDING = ("quantize.imatrix.", "glmtool.gptq.")


@dataclass(frozen=True)
class Layout:
    """The layout of one output, which is one file or several shards."""

    mix: Mix | None
    """None for a vocabulary alone, and for a copy."""
    files: list[FileLayout]
    fallbacks: Mapping[str, Fallback] = field(default_factory=dict)
    has_feedback: bool = False
    """False, even with --gptq, if that covers none of its types."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @cached_property
    def types(self) -> Types:
        infos = (info for file in self.files for info in file.tensors.values())
        return {info.name: GGMLQuantizationType(info.type) for info in infos}


@dataclass(frozen=True)
class MixSearch:
    """How the mix for a target compares with llama-quantize's nearest, on held-out text."""

    target_size: int
    kl_divergence: float | None = None
    """None, like the fields below, if the model was not run."""
    stock_type: str | None = None
    stock_size: int | None = None
    stock_kl_divergence: float | None = None


class Rounder(Protocol):
    """Rounds a model with error feedback. Unlike plain rounding, that must precede the writing."""

    @property
    def covered(self) -> frozenset[str]:
        """The tensors that it reaches."""
        ...

    def keys(self, types: Types) -> Metadata:
        """What the header of a file with these types says about its rounding."""
        ...

    def rounded(self, layout: Layout) -> AbstractContextManager[Mapping[str, LazyTensor]]:
        """The tensors that it makes for this output, already in their types."""
        ...


@dataclass(frozen=True)
class Plan:
    """A model's content, and where each of its bytes goes in each output."""

    content: ModelContent
    layouts: list[Layout]
    coverage: Coverage = field(default_factory=Coverage)
    imatrix: Imatrix | None = None
    searches: Mapping[str, MixSearch] = field(default_factory=dict)
    """By the name of each output that had a target."""
    rounder: Rounder | None = None
    """For the outputs that are rounded with error feedback."""

    @property
    def inputs(self) -> list[LocalFile]:
        return [*self.content.inputs, *([self.imatrix.file] if self.imatrix else [])]

    def imatrix_digest(self) -> str:
        return (
            self.imatrix.file.sha256() + "".join(sorted(self.imatrix.unused))
            if self.imatrix
            else ""
        )


def make_plan(
    content: ModelContent,
    mixes: Sequence[Mix],
    reporter: Reporter,
    *,
    imatrix: Imatrix | None = None,
    awaited: frozenset[str] = frozenset(),
    rounder: Rounder | None = None,
    allow_requantize: bool = False,
    shards: ShardOptions = UNSPLIT,
) -> Plan:
    """With no mix, there is one file in the source's own precision.

    The `awaited` tensors will have calibration data: from the `rounder`, or from a matrix that is
    still to be made. In the second case the plan cannot be written.
    """
    tensors = content.tensors
    if not tensors:
        return Plan(content, [Layout(None, lay_out_files(content.metadata, [], shards))])
    precision = source_precision(tensors.values())
    mixes = mixes or [usual_mix(precision.name)]
    if imatrix and all(mix.type.as_float is not None for mix in mixes):
        raise OptionError("--imatrix is for a quantised type.", "Name one with --outtype.")
    coverage = match_imatrix(imatrix, tensors) if imatrix else Coverage(awaited=awaited)
    _report_coverage(coverage, reporter)
    metadata = pre_encoded(content.metadata)
    before = content.stored_types or {n: float_type(t, precision) for n, t in tensors.items()}

    layouts, chooser = [], None
    with ExitStack() as stack:
        for mix in mixes:
            if (kind := mix.type.as_float) is not None and content.stored_types is None:
                choice = ChosenTypes({name: float_type(t, kind) for name, t in tensors.items()}, {})
            else:
                if chooser is None:
                    model = stack.enter_context(unquantised(metadata, tensors, before))
                    chooser = Chooser(model, tensors, before, coverage, reporter)
                choice = chooser.choose(mix)
            if not allow_requantize:
                _refuse_requantising(before, choice.types, mix)
            types = choice.types
            entries = (
                TensorEntry(n, t.shape, types[n], byte_size(types[n], t.weights))
                for n, t in tensors.items()
            )
            keys = rounder.keys(types) if rounder and mix.gptq else {}
            files = lay_out_files({**_with_type(metadata, mix, imatrix), **keys}, entries, shards)
            warn_of_large_shards(files, shards, reporter)
            layouts.append(Layout(mix, files, choice.fallbacks, has_feedback=bool(keys)))
    return Plan(content, layouts, coverage, imatrix, rounder=rounder)


def plan_copy(content: ModelContent, shards: ShardOptions) -> Plan:
    """Every tensor keeps its type."""
    entries = (
        TensorEntry(name, tensor.shape, tensor.type, byte_size(tensor.type, tensor.weights))
        for name, tensor in content.tensors.items()
    )
    named = replace(content, file_name=lambda _: content.file_name("COPY"))
    return Plan(named, [Layout(None, lay_out_files(content.metadata, entries, shards))])


def warn_of_large_shards(
    files: Sequence[FileLayout], shards: ShardOptions, reporter: Reporter
) -> None:
    largest = max(files, key=lambda file: file.size)
    if shards.max_size and largest.size > shards.max_size:
        reporter.warning(
            f"{next(iter(largest.tensors), 'The metadata')} cannot be divided, so its shard takes "
            f"{human_size(largest.size)}, over the limit of {human_size(shards.max_size)}."
        )


def _with_type(metadata: Metadata, mix: Mix, imatrix: Imatrix | None) -> Metadata:
    kept = {k: value for k, value in metadata.items() if not k.startswith(_KEYS_OF_THE_ROUNDING)}
    return {
        **kept,
        Keys.General.FILE_TYPE: mix.type.number,
        Keys.General.QUANTIZATION_VERSION: GGML_QUANT_VERSION,
        **(imatrix.metadata() if imatrix and mix.type.as_float is None else {}),
    }


def _refuse_requantising(before: Types, after: Types, mix: Mix) -> None:
    if again := [name for name, kind in before.items() if kind not in (*FLOATS, after[name])]:
        raise OptionError(
            f"{mix.name} would re-encode tensors that are already quantised, such as {again[0]} "
            f"({before[again[0]].name}), and the errors add up.",
            "Start from a 16-bit file, or pass --allow-requantize.",
        )


def _report_coverage(coverage: Coverage, reporter: Reporter) -> None:
    if names := sorted(coverage.with_unused_experts):
        reporter.notice(f"Some experts of {some_of(names, 3)} never fired during calibration.")
