"""Estimate the time, memory and scratch disk that calibration, the search and GPTQ will take."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gguf import Keys

from ...options.measure import CHUNK_TOKENS
from ...quant.mix import usual_mix
from ...report import OptionError, counted, human_size
from ...storage.gguf.header import as_typed, byte_size
from ...system.resources import available_memory, decode_threads
from ..content import ModelContent
from ..request import ConversionRequest
from ..targets import MixRequest
from ..write.choose import unquantised_type
from ..write.plan import Layout, PlanSettings
from .gptq.cost import SweepCost
from .gptq.rounding import types_to_round
from .prune.experts import read_layout
from .prune.loss import most_chunks_run
from .search.probing import PROBE_TOKENS
from .search.refining import TRIALS_A_SIZE, TUNING_TRIALS
from .search.sensitivity import most_probes
from .search.space import MixSpace
from .text import CalibrationText

_OPERATIONS_A_SECOND = 36e9  # one AVX2 core, reading a prompt with 16-bit weights
_WRITING_FACTOR = 2  # a token that the model writes takes about this many that it reads
_ADVISED_SHARE = 0.95  # of the free memory, which may be a little less on the next run


class StepEstimate(NamedTuple):
    """What one step will take. Memory and scratch disk are in bytes."""

    doing: str
    seconds: float
    cores: int
    memory: int
    scratch: int
    note: str = ""

    def describe(self, home: Path) -> str:
        """Put the estimate in words. `home` is where the scratch files go."""
        return (
            f"{self.doing} will take about {human_time(self.seconds)} on "
            f"{counted(self.cores, 'core')}, {human_size(self.memory)} of memory and up to "
            f"{human_size(self.scratch)} of scratch disk in {home}. {self.note}"
        ).strip()


def human_time(seconds: float) -> str:
    """Format an estimate in minutes, hours or days, such as "3 hours"."""
    for unit, length in (("day", 86_400), ("hour", 3_600)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(max(math.ceil(seconds / 60), 1), "minute")


def describe_steps(
    steps: Sequence[StepEstimate], home: Path, layouts: Sequence[Layout]
) -> list[str]:
    """Return a line for each step that has work to do, and one for the whole job."""
    if not (steps := [step for step in steps if step.seconds]):
        return []
    total = (
        f"Together, that is about {human_time(sum(step.seconds for step in steps))}, "
        f"{human_size(max(step.memory for step in steps))} of memory, up to "
        f"{human_size(sum(step.scratch for step in steps))} of scratch disk, and "
        f"{human_size(sum(layout.size for layout in layouts))} for the files."
    )
    return [*(step.describe(home) for step in steps), total]


def estimate_measuring(
    content: ModelContent, text: CalibrationText, request: ConversionRequest, settings: PlanSettings
) -> StepEstimate:
    """Estimate the runs of the model: own text, the imatrix, pruning, probes and trials."""
    space, held_out = MixSpace(content, settings), text.held_out_count
    targets = sum(isinstance(mix, MixRequest) for mix in request.mixes) if request.measures else 0
    chunks = text.count - held_out if request.makes_imatrix or request.prunes else 0
    chunks += most_chunks_run(text) if request.prunes else 0
    chunks += _WRITING_FACTOR * text.own_count
    # About half of the possible trials are made, and a probe runs half of the model.
    chunks += held_out * (2 + TUNING_TRIALS // 2 + targets * (1 + TRIALS_A_SIZE)) if targets else 0
    tokens = chunks * CHUNK_TOKENS + most_probes(space.probed) * PROBE_TOKENS // 2 * bool(targets)
    cores = request.devices.threads or decode_threads()
    seconds = reading_seconds(content, tokens, cores)
    copy = MixSpace(content, PlanSettings()).layout(usual_mix(unquantised_type(content).name)).size
    if removed := request.removed_experts:  # the whole model runs, and is nearly all experts
        copy += copy * removed // read_layout(content).count
    scratch = copy * (not content.gguf) + copy * 9 // 16 * bool(targets)
    note = (
        "A GPU or earlier measurements make it faster. With less free memory, each run reads the "
        "weights from the disk."
    )
    return StepEstimate(f"Measuring on {tokens:,} tokens", seconds, cores, copy, scratch, note)


def reading_seconds(content: ModelContent, tokens: int, cores: int) -> float:
    """Estimate the time in which llama.cpp reads so many tokens on the CPU."""
    return 2 * _active_weights(content) * tokens / (_OPERATIONS_A_SECOND * cores)


def estimate_rounding(
    sweep: SweepCost, text: CalibrationText, layouts: Sequence[Layout]
) -> StepEstimate:
    """Estimate GPTQ, for all the outputs that ask for it."""
    chunks, tensors, covered = sweep.chunks_run(text.count), sweep.tensors, sweep.schedule.weights
    rounded = (layout for layout in layouts if layout.mix and layout.mix.gptq)
    outputs = [types_to_round(layout.types, tensors, covered) for layout in rounded]
    sizes = (byte_size(kind, tensors[n].weights) for each in outputs for n, kind in each.items())
    scratch = sum(sizes) + sweep.hidden_state_bytes * chunks * len(outputs)
    seconds = sweep.seconds(chunks, sum(map(bool, outputs))) * any(outputs)
    return StepEstimate("GPTQ", seconds, sweep.threads, sweep.memory(chunks), scratch)


def require_memory(sweep: SweepCost, text: CalibrationText) -> None:
    """Refuse a text that GPTQ has too little memory for, and name a length that would fit."""

    def needed(count: int) -> int:
        return sweep.memory(sweep.chunks_run(count))

    if needed(text.count) > (free := available_memory()):
        fitting = (n for n in range(2, text.count) if needed(n) <= _ADVISED_SHARE * free)
        most = max(fitting, default=None)
        raise OptionError(
            f"--gptq needs {human_size(needed(text.count))} of memory for this model and text, and "
            f"{human_size(free)} is free.",
            f"Give --calibration-chunks {most}."
            if most
            else "Give fewer --threads, or use a larger machine.",
        )


def _active_weights(content: ModelContent) -> float:
    """The weights that one token is multiplied by."""
    keys = (Keys.LLM.EXPERT_USED_COUNT, Keys.LLM.EXPERT_COUNT)
    used, experts = (
        as_typed(content.metadata.get(key.format(arch=content.architecture), 1)).value
        for key in keys
    )
    share = used / experts if isinstance(used, int) and isinstance(experts, int) and experts else 1
    return sum(
        tensor.weights * (share if "_exps." in name else 1)
        for name, tensor in content.tensors.items()
    )
