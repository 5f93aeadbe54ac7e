"""scripts/gpu-check runs these, and the chat tests with them."""

from contextlib import closing

import numpy as np
import pytest

from glmtool.chat import Chat
from glmtool.convert import convert
from glmtool.native.context import Context, Entry
from glmtool.native.devices import gpus
from glmtool.native.model import ALL_LAYERS, Model
from tests.support import judges, synthetic

TOKENS = np.random.default_rng(0).integers(0, 256, 128).tolist()
PREFILL = 96
# Heads as large as the real models', so that the same attention kernels run.
SIZES = {"hidden_size": 512, "head_dim": 128, "intermediate_size": 768, "rope_theta": 5e6}
FAMILIES = {"glm": "GlmForCausalLM", "glm4": "Glm4ForCausalLM"}
# A GPU multiplies F32 in TF32, and rounds activations for the other types differently from the
# CPU. A wrong kernel gives about 0.4.
LIMITS = {"f32": 0.02, "f16": 0.02, "bf16": 0.06, "q8_0": 0.1}


def logits(path, gpu_layers):
    """One batch, then token by token, with the cache and attention that chat uses."""
    with closing(Model(path, gpu_layers=gpu_layers)) as model:
        with closing(Context(model, 256, 2)) as context:
            entries = [Entry(0, position, token, True) for position, token in enumerate(TOKENS)]
            rows = []
            for batch in [entries[:PREFILL], *([entry] for entry in entries[PREFILL:])]:
                context.decode(batch)
                rows += map(context.logits, range(len(batch)))
        return np.array(rows), set(model.layers_by_device)


def converted(folder, family, outtype):
    changes = SIZES | {"model_type": family, "architectures": [FAMILIES[family]]}
    tensors = synthetic.random_tensors(synthetic.SMALL | changes)
    # At this width the usual spread would make attention pick one token, and rounding which.
    tensors = {name: t * 0.4 if t.ndim == 2 else t for name, t in tensors.items()}
    return convert(synthetic.checkpoint(folder, tensors, **changes), outtype=outtype).files[0].path


@pytest.mark.parametrize("outtype", LIMITS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", ["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_logits_agree_with_the_cpus_exact_ones(tmp_path, device, family, outtype):
    path = converted(tmp_path, family, outtype)
    found, used = logits(path, ALL_LAYERS if device == "GPU" else 0)
    assert ("CPU" in used) == (device == "CPU")
    error = judges.error(found, judges.logits(path, TOKENS))
    print(f"{family} {outtype} on {', '.join(used)}: error {error:.1e} over {len(found)} tokens")
    assert error < LIMITS[outtype]


@pytest.mark.gpu
def test_chat_uses_the_gpu_by_default_and_says_where_the_layers_went(checkpoint, reporter):
    path = convert(checkpoint).files[0].path
    for gpu_layers in (None, 1):
        Chat(path, gpu_layers=gpu_layers, reporter=reporter).close()
    everything, split = reporter.notices
    assert "the CPU" not in everything
    assert "2 layers on the CPU" in split
    assert all(any(gpu.description in notice for gpu in gpus()) for notice in reporter.notices)
