"""Made-up models and GPUs, for placing one on the other."""

import numpy as np

from glmtool.engine.footprint import Footprint
from glmtool.native.devices import Gpu
from glmtool.native.dry_run import DryRun

GB = 10**9
_CONTEXTS = [1, 1 << 20]


def made_up(layers, compute=0, compute_per_token=0, borrowed=0):
    """Each layer is its bytes of other weights, of experts, and of cache for a token."""
    dense, experts, per_token = np.array(layers, float).T
    dry_run = DryRun(
        weights=int(dense.sum() + experts.sum()),
        repacked=0,
        unused_tensors=[],
        contexts=_CONTEXTS,
        caches=[(per_token * size).tolist() for size in _CONTEXTS],
        compute=[compute + compute_per_token * size for size in _CONTEXTS],
    )
    return Footprint(dry_run=dry_run, dense=dense, experts=experts, borrowed=borrowed)


def workers(*free):
    return [
        Gpu(f"RPC{n}", "Stand-in", int(each), 99 * GB, is_remote=True)
        for n, each in enumerate(free)
    ]


def gpus(*free, is_integrated=False):
    return [
        Gpu(f"G{n}", "Stand-in", int(each), 99 * GB, is_integrated) for n, each in enumerate(free)
    ]
