"""Go through a model once, and round each stage on what the rounded stages before it give."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from ....report import Reporter, some_of
from ....storage.gguf.header import layer_of
from ....storage.tensor import LazyTensor
from ....system.blas import blas_threads
from .paired_pass import PairedForwardPass, StageInputs
from .schedule import Schedule, Stage
from .stage import TensorRounding, round_stage
from .tensor_cache import RoundedTensorCache


def sweep(
    label: str,
    schedule: Schedule,
    validation_count: int,
    tensors: Mapping[str, LazyTensor],
    cache: RoundedTensorCache,
    threads: int,
    reporter: Reporter,
) -> None:
    """Round every tensor that the cache lacks, in the order of the model's graph.

    A sweep that was killed goes on from the start of its last layer.
    """
    paired = PairedForwardPass(
        schedule, tensors.__getitem__, cache.tensor, validation_count, threads
    )
    lacking = (
        stage.node_index for stage in schedule.stages if any(map(cache.lacks, stage.weights))
    )
    if (state := cache.saved_state()) and paired.restore(state, at_most=next(lacking, 0)):
        reporter.notice(f"Going on with {label} from where an earlier run stopped.")
    del state
    for name in filter(cache.lacks, cache.types.keys() - schedule.weights):
        with cache.writing(name) as output:
            TensorRounding(tensors[name], cache.types[name], output).round_plainly(threads)
    layers = [each for each in _layers(schedule) if each[0].node_index >= paired.rounded.position]
    worse, with_unused = [], []
    with blas_threads(1), reporter.steps(f"Rounding {label}", len(layers)) as step:
        for stages in layers:
            paired.advance(stages[0].node_index)
            cache.save_state(paired.state())
            for stage in stages:
                if todo := {name: tensors[name] for name in stage.weights if cache.lacks(name)}:
                    paired.advance(stage.node_index)
                    inputs = StageInputs(paired, stage)
                    worse += round_stage(todo, inputs, cache, threads)
                    with_unused += todo if inputs.unused_matrices else ()
                    del inputs  # it is as large as the hidden states
            step("")
    if with_unused:
        reporter.notice(
            f"In {label}, some experts of {some_of(with_unused, 2)} never fired, so they gain "
            "little from --gptq. More text, or more kinds of text, would reach them."
        )
    if worse:
        reporter.notice(
            f"In {label}, {some_of(worse, 2)}: plain rounding, which did better on held-out text."
        )


def _layers(schedule: Schedule) -> Iterator[list[Stage]]:
    for _, stages in groupby(schedule.stages, lambda stage: layer_of(stage.weights[0])):
        yield list(stages)
