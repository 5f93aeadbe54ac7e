"""Which layers go to workers, with made-up models and devices."""

import re

import numpy as np
import pytest

from glmtool.chat import Hardware
from glmtool.engine.placement import MARGIN
from glmtool.engine.remote_placement import place_with_workers
from tests.support.footprints import GB, gpus, workers

from .test_placement import ANY, CACHING, DENSE, FLASH, PLENTY, SPARSE, random_machines


def rooms(gigabytes):
    return [each * GB + MARGIN + 10**8 for each in gigabytes]


@pytest.mark.parametrize(
    ("model", "remote", "local", "layers", "cpu_experts"),
    [
        (DENSE, [20, 20], [], (5, 5), []),
        (DENSE, [40], [10], (8, 2), []),
        (DENSE, [3, 4], [], (3, 4), []),
        (DENSE, [0.5, 4], [], (0, 4), []),
        (DENSE, [0.5], [], (0,), []),
        (SPARSE, [24, 24], [], (2, 3), []),
        (SPARSE, [67], [23], (7, 3), []),
        (SPARSE, [24, 24], [22], (3, 2, 5), [5, 6, 7]),
        (SPARSE, [24], [7], (2, 3), [7, 8]),
        (SPARSE, [24], [1], (3, 0), []),
    ],
)
def test_workers_get_whole_layers(model, remote, local, layers, cpu_experts):
    devices = [*workers(*rooms(remote)), *gpus(*rooms(local))]
    found = place_with_workers(model, [4096], devices, PLENTY)
    ((pattern, _),) = found.applied_to(Hardware()).overrides or [("^$", "")]
    moved = [n for n in range(10) if re.search(pattern, f"blk.{n}.ffn_up_exps.weight")]
    assert (found.layers, moved) == (layers, cpu_experts)


@pytest.mark.parametrize(
    ("memory", "context", "layers"), [(20, 32768, 5), (6.5, 16_384, 6), (1, 8192, 7)]
)
def test_the_context_gives_way_when_this_machine_is_full(memory, context, layers):
    found = place_with_workers(CACHING, ANY, workers(*rooms([8])), int(memory * GB))
    assert (found.context, *found.layers) == (pytest.approx(context, rel=0.2), layers)


@pytest.mark.parametrize(("local", "ubatch_size"), [([], 512), ([4], 2048), ([40], 512)])
def test_batches_grow_only_for_a_gpu_that_copies_experts(local, ubatch_size):
    devices = [*workers(8 * GB), *gpus(*rooms(local))]
    assert place_with_workers(FLASH, ANY, devices, PLENTY).ubatch_size == ubatch_size


def test_no_device_is_ever_overfilled():
    split = 0
    for layers, model, memory, _ in random_machines(100):
        devices = [*workers(*memory[1:3]), *gpus(*memory[3:])]
        found = place_with_workers(model, ANY[::8], devices, memory[0])
        compute = (10**8 + 2048 * found.context) * found.ubatch_size // 512
        ends = len(layers) - sum(found.layers) + np.cumsum(found.layers)
        for device, count, end in zip(devices, found.layers, ends, strict=True):
            held = range(end - count, end)
            size = sum(layers[n][0] + layers[n][2] * found.context for n in held)
            size += sum(layers[n][1] for n in held if n not in found.cpu_experts)
            assert not count or size + MARGIN + compute <= device.free_memory
            assert not (device.is_remote and set(held) & set(found.cpu_experts))
        split += bool(found.cpu_experts)
    assert split > 5
