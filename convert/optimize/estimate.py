"""Say, before it starts, what calibrating and searching will take."""

import math

from gguf import Keys

from ...options.measure import CHUNK_TOKENS
from ...options.search import SearchOptions
from ...quant.mix import usual_mix
from ...report import counted, human_size
from ...storage.gguf.header import as_typed
from ...system.resources import decode_threads
from ..content import ModelContent
from .search.probing import PROBE_TOKENS
from .search.refining import TRIALS_A_SIZE, TUNING_TRIALS
from .search.sensitivity import most_probes
from .search.space import MixSpace, unquantised_type
from .workspace import Workspace

_OPERATIONS_A_SECOND = 36e9  # one AVX2 core, reading a prompt with 16-bit weights
_WRITING_FACTOR = 2  # a token that the model writes takes about this many that it reads


def estimate(space: MixSpace, workspace: Workspace, options: SearchOptions, targets: int) -> str:
    content, held_out = space.content, workspace.held_out_count
    chunks = workspace.chunk_count - held_out if space.awaits_imatrix else 0
    chunks += 0 if options.calibrate else _WRITING_FACTOR * workspace.chunk_count
    chunks += held_out * (1 + TUNING_TRIALS + targets * TRIALS_A_SIZE) if targets else 0
    tokens = chunks * CHUNK_TOKENS + (most_probes(space.probed) * PROBE_TOKENS if targets else 0)
    cores = workspace.devices.threads or decode_threads()
    minutes = 2 * _active_weights(content) * tokens / (_OPERATIONS_A_SECOND * cores) / 60
    copy = space.plan(usual_mix(unquantised_type(content).name)).layouts[0].size
    scratch = copy * bool(targets or not content.gguf) + copy * 9 // 16 * bool(targets)
    return (
        f"Measuring will run {tokens:,} tokens, in about {counted(math.ceil(minutes), 'minute')} "
        f"on {counted(cores, 'core')}, or less with a GPU or earlier measurements. It needs up to "
        f"{human_size(scratch)} of scratch disk in {workspace.home}. It is that fast with "
        f"{human_size(copy)} of free memory. With less, each run reads the weights from the disk."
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
