"""Probe a model's tensors, and work out what each type would cost them."""

import math
from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType

from ....measure.imatrix import Importance
from ....storage.tensor import LazyTensor
from ....system.resources import usable_cores
from ....system.threads import run_all
from ..distortion import PROBE_TYPE, Distortion, InputProfile, distortion
from ..measurements import Measurements
from ..text import CalibrationText
from ..workspace import Workspace
from .probing import Prober, probe_tokens
from .sensitivity import TensorCosts, measured_costs, most_probes, next_groups
from .space import MixSpace

_SAMPLED_WEIGHTS, _LEAST_ROWS, _SAMPLED_EXPERTS = 1 << 16, 32, 4
# They were measured with llama.cpp's arithmetic, which rounds more than the replay does.
_TOLERANCE, _PROBE_TOLERANCE = 0.003, 0.3


def measure_costs(space: MixSpace, workspace: Workspace, text: CalibrationText) -> TensorCosts:
    """Measure what each type costs each tensor. Only what the workspace lacks is run."""
    known, names = workspace.measurements, space.probed
    if names and (not known.distortions or next_groups(names, known.groups)):
        prober = _prober(space, workspace, text)
        if not known.distortions:
            known.distortions = _distortions(space, prober.inputs, workspace)
            workspace.save()
        with workspace.reporter.steps("Probing", most_probes(names) - len(known.probes)) as step:
            while groups := next_groups(names, known.groups):
                batch = prober.next_batch(groups)
                for group, divergence in zip(batch, prober.divergences(batch), strict=True):
                    known.probes[" ".join(group)] = divergence
                    step(group[0])
                workspace.save()
    distortions = {
        name: {kind: Distortion(*parts) for kind, parts in own.items()}
        for name, own in known.distortions.items()
    }
    return measured_costs(space.roles, known.groups, distortions)


def are_repeatable(
    known: Measurements, space: MixSpace, workspace: Workspace, text: CalibrationText
) -> bool:
    """Measure one type's distortions and one probe again, and compare them with these.

    They depend on every probed tensor, on its importance and on the text.
    """
    if any(
        known.distortions.get(name, {}).keys()
        != {k.name for k in (*space.choices[name], PROBE_TYPE)}
        for name in space.probed
    ):
        return False
    prober, pairs = _prober(space, workspace, text), []
    for name in space.probed:
        found = _distortions_of(name, [PROBE_TYPE], space, prober.inputs)
        pairs.append((found[PROBE_TYPE.name][0], known.distortions[name][PROBE_TYPE.name][0]))
    return all(math.isclose(*pair, rel_tol=_TOLERANCE) for pair in pairs) and all(
        math.isclose(prober.divergences([group])[0], divergence, rel_tol=_PROBE_TOLERANCE)
        for group, divergence in [*known.groups.items()][:1]
    )


def _prober(space: MixSpace, workspace: Workspace, text: CalibrationText) -> Prober:
    importance, tokens = space.coverage.importance, probe_tokens(text.split()[0])
    return Prober(space.content, importance, tokens, workspace.devices.threads or usable_cores())


def _distortions(
    space: MixSpace, inputs: Mapping[str, InputProfile], workspace: Workspace
) -> dict[str, dict[str, list[float]]]:
    found: dict[str, dict[str, list[float]]] = {name: {} for name in space.probed}

    def judge(name: str) -> None:
        found[name] = _distortions_of(name, [*space.choices[name], PROBE_TYPE], space, inputs)
        step("")

    with workspace.reporter.steps("Trying each type", len(found)) as step:
        run_all(judge, iter(found), workspace.devices.threads or usable_cores())
    return found


def _distortions_of(
    name: str,
    kinds: list[GGMLQuantizationType],
    space: MixSpace,
    inputs: Mapping[str, InputProfile],
) -> dict[str, list[float]]:
    samples = _samples(space.content.tensors[name], space.coverage.importance.get(name))
    profile, found = inputs.get(name), {}
    for kind in kinds:
        each = [distortion(rows, kind, columns, profile) for rows, columns in samples]
        found[kind.name] = np.mean(each, axis=0).tolist()
    return found


def _samples(
    tensor: LazyTensor, importance: Importance | None
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """A few rows from all over each of a few matrices, with the importance of that matrix."""
    height, width = tensor.shape[-2:]
    matrices = _spread(tensor.rows // height, _SAMPLED_EXPERTS)
    rows = _spread(height, max(_SAMPLED_WEIGHTS // width, _LEAST_ROWS) // len(matrices))
    return [
        (
            np.concatenate(
                [tensor.read_float32(at, at + 1) for at in (matrix * height + row for row in rows)]
            ),
            importance and importance.of_matrix(matrix, width),
        )
        for matrix in matrices
    ]


def _spread(total: int, count: int) -> list[int]:
    return np.linspace(0, total - 1, min(total, count), dtype=int).tolist()
