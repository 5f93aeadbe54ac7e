"""scripts/gpu-check runs these, and the chat tests with them."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware
from glmtool.convert.read.families import FAMILIES
from glmtool.engine import placement
from glmtool.native import devices
from glmtool.native.context import BatchToken, Context
from glmtool.native.model import ALL_LAYERS, Model
from tests.support import judges, portable
from tests.support.families import CASES

TOKENS = np.random.default_rng(0).integers(0, 256, 128).tolist()
PREFILL, DRAFT = 96, 8
# A GPU multiplies F32 in TF32, and rounds activations for the other types differently from the
# CPU. A wrong rope base gives 0.4 or more.
LIMITS = {"f32": 0.02, "f16": 0.02, "bf16": 0.06, "q8_0": 0.15}
HELLO = [{"role": "user", "content": "Hello"}]
on_a_gpu = pytest.mark.gpu


def error(path, gpu_layers, **flags):
    """A prompt, a draft, and then token by token, with the cache and attention that chat uses."""
    entries = [BatchToken(0, position, token, True) for position, token in enumerate(TOKENS)]
    singly = ([entry] for entry in entries[PREFILL + DRAFT :])
    rows = []
    with closing(Model(path, gpu_layers=gpu_layers, hardware=Hardware(**flags))) as model:
        assert ("CPU" in model.layers_by_device) == (gpu_layers != ALL_LAYERS)
        with closing(Context(model, 256, 1)) as context:
            for batch in [entries[:PREFILL], entries[PREFILL : PREFILL + DRAFT], *singly]:
                context.decode(batch)
                rows += map(context.logits, range(len(batch)))
    errors = list(map(judges.error, rows, judges.logits(path, TOKENS)))
    # Not the mean: rounding gives the odd token another expert.
    found = max(np.median(part) for part in np.split(errors, [PREFILL, PREFILL + DRAFT]))
    print(f"on {', '.join(model.layers_by_device)}: error {found:.1e} over {len(rows)} tokens")
    return found


def test_every_glm_family_is_here():
    here = {CASES[case][0] for case, _ in portable.GLM_FAMILIES.values()}
    assert here == {f.classes[0] for f in FAMILIES if f.classes[0].startswith("Glm")}


@on_a_gpu
@pytest.mark.parametrize("outtype", LIMITS)
@pytest.mark.parametrize("family", portable.GLM_FAMILIES)
def test_logits_agree_with_the_cpus_exact_ones(tmp_path, family, outtype):
    assert error(portable.converted(tmp_path, family, outtype), ALL_LAYERS) < LIMITS[outtype]


@pytest.mark.parametrize(("family", "outtype"), [("glm", "q8_0"), ("4.5", "f16")])
def test_the_same_comparison_on_the_cpu(tmp_path, family, outtype):
    assert error(portable.converted(tmp_path, family, outtype), 0) < LIMITS[outtype]


@on_a_gpu
@pytest.mark.parametrize(
    ("gpu_layers", "flags"),
    [
        (2, {}),
        (ALL_LAYERS, {"cpu_moe": True}),
        (ALL_LAYERS, {"n_cpu_moe": 2, "mmap": False}),
        (ALL_LAYERS, {"override_tensors": ["attn_q=CPU"], "split_mode": "none"}),
        (ALL_LAYERS, {"flash_attention": False, "batch_size": 128, "ubatch_size": 32}),
        (ALL_LAYERS, {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}),
    ],
)
@pytest.mark.parametrize("family", ["4.5", "4.7-flash"])
def test_logits_agree_wherever_the_weights_go(tmp_path, family, gpu_layers, flags):
    assert error(portable.converted(tmp_path, family, "q8_0"), gpu_layers, **flags) < LIMITS["q8_0"]


@on_a_gpu
def test_chat_uses_the_gpu_by_default_and_says_where_the_layers_went(tmp_path, reporter):
    path = portable.converted(tmp_path, "glm")
    for gpu_layers in (None, 1):
        Chat(path, gpu_layers=gpu_layers, reporter=reporter).close()
    everything, split = reporter.notices
    assert "the CPU" not in everything
    assert "3 layers on the CPU" in split
    assert all(devices.gpus()[0].description in notice for notice in reporter.notices)


@on_a_gpu
def test_a_model_that_is_too_large_leaves_experts_on_the_cpu(tmp_path, reporter, monkeypatch):
    path = portable.converted(tmp_path, "4.5")
    hardware, gpu = Hardware(require_gpu=True, ubatch_size=1), devices.gpus()[0]
    short = replace(gpu, free_memory=placement.MARGIN + path.stat().st_size - 1_000_000)
    monkeypatch.setattr(devices, "gpus", lambda: [short])
    with Chat(path, context=64, hardware=hardware, reporter=reporter) as chat:
        assert chat.reply(HELLO, max_tokens=1).usage.prompt_tokens
    assert "-ngl 4 --n-cpu-moe" in reporter.notices[0]
    assert "of weights on the CPU" in reporter.notices[1]
