"""Choose each tensor's type by asking llama.cpp's quantiser, so that we copy none of its rules.

Its dry run needs a sparse file of the model's size in TMPDIR, which takes no room.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, Keys

from ...measure.coverage import EMBEDDINGS, OUTPUT, Coverage
from ...native.quantizer import Verdict, ask_quantizer, cannot_do_without_imatrix
from ...quant.mix import Mix, Patterns
from ...quant.types import FILE_TYPES, FLOATS
from ...report import OptionError, Quiet, Reporter, some_of
from ...storage.gguf.header import Metadata, lay_out, stand_in
from ...storage.tensor import LazyTensor
from ..content import ModelContent

Types = dict[str, GGMLQuantizationType]

UNUSABLE = "llama.cpp cannot use it as it is stored"
_SAFER = GGMLQuantizationType.Q4_K
_NOT_CONSULTED = (Keys.Tokenizer.MERGES, Keys.Tokenizer.SCORES, Keys.Tokenizer.TOKEN_TYPE)


class NeedsImatrixError(OptionError):
    """A mix has a type that is noise without an importance matrix."""


class Fallback(NamedTuple):
    """The type that a tensor should have had, and why it got another."""

    wanted: str
    reason: str


class ChosenTypes(NamedTuple):
    """Each tensor's type in one output, and the tensors that fell back to another type."""

    types: Types
    fallbacks: dict[str, Fallback]


def unquantised(
    metadata: Metadata, tensors: Mapping[str, LazyTensor], types: Types
) -> AbstractContextManager[Path]:
    """Write a stand-in for the model, which is all that llama.cpp's dry run looks at."""
    infos = lay_out((name, tensor.shape, types[name]) for name, tensor in tensors.items())
    return stand_in({k: v for k, v in metadata.items() if k not in _NOT_CONSULTED}, infos)


@dataclass(frozen=True)
class Chooser:
    """Chooses the tensors' types for each mix of one model."""

    model: Path
    """The stand-in."""
    tensors: Mapping[str, LazyTensor]
    types: Types
    """Those that the stand-in's tensors have."""
    coverage: Coverage
    reporter: Reporter

    def choose(self, mix: Mix) -> ChosenTypes:
        """Ask llama.cpp for a mix's types, and replace those that lack the data they need."""
        self._check_overrides(mix)
        overrides, has_imatrix = mix.overrides, bool(self.coverage.names)
        verdict = ask_quantizer(
            self.model,
            mix.type.number,
            patterns=overrides.patterns,
            output_type=overrides.output_type,
            embedding_type=overrides.embedding_type,
            pure=overrides.pure,
            has_imatrix=has_imatrix,
        )
        if verdict.needs_imatrix:
            raise NeedsImatrixError(
                f"{mix.name} needs an importance matrix, or the result is noise.",
                "Give one with --imatrix, or choose a larger type. With --stream, --part or "
                "--cluster the model cannot be run to make one.",
            )
        types = self.types | verdict.types
        fallbacks = {
            name: Fallback(wanted.name, "its rows do not divide into that type's blocks")
            for name, wanted in verdict.misfits.items()
        }
        for name, reason in self._at_risk(mix, verdict).items():
            fallbacks[name], types[name] = Fallback(types[name].name, reason), _SAFER
        self._report(mix, types, fallbacks)
        return ChosenTypes(types, fallbacks)

    def keep(self, mix: Mix, exact: Types) -> ChosenTypes:
        """Give each tensor its `exact` type or its own float type, unless an override names it."""
        # Q8_0 shows which tensors llama.cpp takes in a quantised type, and what overrides give.
        asked = replace(self, reporter=Quiet()).choose(replace(mix, type=FILE_TYPES["Q8_0"]))
        overrides, types, fallbacks = mix.overrides, {}, {}
        fixed = {OUTPUT: overrides.output_type, EMBEDDINGS[0]: overrides.embedding_type}
        for name, tensor in self.tensors.items():
            is_named = any(re.search(pattern, name) for pattern, _ in overrides.patterns)
            if is_named or fixed.get(name) is not None:
                types[name] = asked.types[name]
                fallbacks |= {name: asked.fallbacks[name]} if name in asked.fallbacks else {}
            elif name in exact and asked.types[name] not in FLOATS:
                types[name] = exact[name]
            else:
                types[name] = float_type(tensor, tensor.precision)
                if tensor.quantised_as:
                    fallbacks[name] = Fallback(tensor.quantised_as, UNUSABLE)
        self._report(mix, types, fallbacks)
        return ChosenTypes(types, fallbacks)

    def _check_overrides(self, mix: Mix) -> None:
        overrides, tensors = mix.overrides, self.tensors
        for pattern, _ in overrides.patterns:
            if not any(re.search(pattern, name) for name in tensors):
                raise OptionError(
                    f"The pattern {pattern!r} matches no tensor.", "--dry-run lists their names."
                )
        # These two have no fallback in llama.cpp.
        fixed = {
            OUTPUT: overrides.output_type,
            **dict.fromkeys(EMBEDDINGS, overrides.embedding_type),
        }
        for name, kind in fixed.items():
            if kind is not None and name in tensors:
                width, block = tensors[name].shape[-1], GGML_QUANT_SIZES[kind][0]
                if width % block:
                    raise OptionError(
                        f"{name} cannot be {kind.name}: its rows of {width:,} do not divide into "
                        f"blocks of {block}.",
                        "Choose another type for it.",
                    )

    def _at_risk(self, mix: Mix, verdict: Verdict) -> dict[str, str]:
        """The tensors whose type needs data that the importance matrix lacks, and why."""
        coverage, lacking = self.coverage, {}
        for name in verdict.types:
            is_named = any(re.search(pattern, name) for pattern, _ in mix.overrides.patterns)
            if name not in coverage.names:
                lacking[name] = "the importance matrix has no data for it"
            elif name in coverage.with_unused_experts and not is_named:
                lacking[name] = "some of its experts never fired during calibration"
        examples = {verdict.types[n]: n for n in lacking if n not in (*EMBEDDINGS, OUTPUT)}
        asked = examples.items() if coverage.names else ()
        needy = {kind for kind, name in asked if self._needs_imatrix(mix, name, kind)}

        def is_at_risk(name: str) -> bool:
            kind, is_exempt = verdict.types[name], name in (*EMBEDDINGS, OUTPUT)
            return cannot_do_without_imatrix(kind) or (kind in needy and not is_exempt)

        return {name: reason for name, reason in lacking.items() if is_at_risk(name)}

    def _needs_imatrix(self, mix: Mix, name: str, kind: GGMLQuantizationType) -> bool:
        if kind in FLOATS:
            return False
        only: Patterns = ((f"^{re.escape(name)}$", kind), (".", GGMLQuantizationType.Q8_0))
        return ask_quantizer(self.model, mix.type.number, patterns=only).needs_imatrix

    def _report(self, mix: Mix, types: Types, fallbacks: Mapping[str, Fallback]) -> None:
        report_fallbacks(mix, types, fallbacks, self.reporter)
        for pattern, kind in mix.overrides.patterns:
            matched = [name for name in types if re.search(pattern, name)]
            if not any(types[name] == kind or name in fallbacks for name in matched):
                self.reporter.warning(
                    f"The pattern {pattern!r} has no effect on {mix.name}: llama.cpp never "
                    "quantises what it matches, or another option decides first."
                )


def report_fallbacks(
    mix: Mix, types: Types, fallbacks: Mapping[str, Fallback], reporter: Reporter
) -> None:
    """Name the tensors that got another type, in one notice for each type and reason."""
    groups: dict[tuple[Fallback, str], list[str]] = {}
    for name, fallback in fallbacks.items():
        groups.setdefault((fallback, types[name].name), []).append(name)
    for ((wanted, reason), given), names in groups.items():
        reporter.notice(
            f"In {mix.name}, {some_of(names, 2)}: {given} and not {wanted}, because {reason}."
        )


def source_precision(tensors: Iterable[LazyTensor]) -> GGMLQuantizationType:
    """Return the type that holds the most weights."""
    weights: Counter[GGMLQuantizationType] = Counter()
    for tensor in tensors:
        weights[tensor.precision] += tensor.weights
    return weights.most_common(1)[0][0]


def float_type(tensor: LazyTensor, precision: GGMLQuantizationType) -> GGMLQuantizationType:
    """Return the type of a checkpoint's tensor in a file that is not quantised."""
    is_exact = tensor.exact or len(tensor.shape) == 1  # llama.cpp applies norms and biases in F32
    return GGMLQuantizationType.F32 if is_exact else precision


def unquantised_type(content: ModelContent) -> GGMLQuantizationType:
    """Return the float type that holds a model's weights with the least loss."""
    kind = source_precision(content.tensors.values())
    return kind if kind in FLOATS else GGMLQuantizationType.BF16
