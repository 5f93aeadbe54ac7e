"""Probe a model's tensors, and work out what each type would cost them."""

import numpy as np

from ...measure.activations import InputProfiles
from ...measure.imatrix import Importance
from ...measure.probing import Prober, probe_tokens
from ...quant.distortion import PROBE_TYPE, Distortion, distortion
from ...quant.sensitivity import Costs, measured_costs, most_probes, next_group
from ...storage.tensor import LazyTensor
from ...system.resources import usable_cores
from ...system.threads import run_all
from .space import MixSpace
from .workspace import Workspace

_SAMPLED_WEIGHTS, _LEAST_ROWS, _SAMPLED_EXPERTS = 1 << 16, 32, 4


def measure_costs(space: MixSpace, workspace: Workspace) -> Costs:
    """Only what the workspace's measurements lack is run."""
    known, names, tensors = workspace.measurements, space.probed, space.content.tensors
    if names and (not known.distortions or next_group(names, known.groups)):
        importance, devices = space.coverage.importance, workspace.devices
        prober = Prober(
            workspace.copy,
            {name: tensors[name] for name in names},
            importance,
            probe_tokens(workspace.chunks()),
            devices,
        )
        if not known.distortions:
            known.distortions = _distortions(space, prober.inputs, workspace)
            workspace.save()
        with workspace.reporter.steps("Probing", most_probes(names) - len(known.probes)) as step:
            while group := next_group(names, known.groups):
                known.probes[" ".join(group)] = prober.divergence(group)
                workspace.save()
                step(group[0])
    distortions = {
        name: {kind: Distortion(*parts) for kind, parts in own.items()}
        for name, own in known.distortions.items()
    }
    return measured_costs(space.roles, known.groups, distortions)


def _distortions(
    space: MixSpace, inputs: InputProfiles, workspace: Workspace
) -> dict[str, dict[str, list[float]]]:
    found: dict[str, dict[str, list[float]]] = {name: {} for name in space.probed}

    def judge(name: str) -> None:
        samples, profile = (
            _samples(space.content.tensors[name], space.coverage.importance.get(name)),
            inputs.of(name),
        )
        for kind in (*space.choices[name], PROBE_TYPE):
            each = [distortion(rows, kind, columns, profile) for rows, columns in samples]
            found[name][kind.name] = np.mean(each, axis=0).tolist()
        step("")

    with workspace.reporter.steps("Trying each type", len(found)) as step:
        run_all(judge, iter(found), workspace.devices.threads or usable_cores())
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
