"""An MTP layer, an image and an adapter beside a GPU, judged by the CPU."""

from dataclasses import replace

import pytest

from glmtool.chat import Chat, Sampling
from glmtool.engine import disk, loading
from glmtool.engine.main_memory import MemoryPlan
from tests.support import seeing
from tests.support.prepared import chat_options

# Rounding may part two replies of a random model later on, and a fault parts them at once.
ASKED = {"sampling": Sampling(temperature=0), "schema": {"type": "string", "minLength": 300}}
SAME_CHARACTERS = 6


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["gpu", "main memory", "main memory, cached on the GPU", "disk"])
@pytest.mark.parametrize("name", ["drafting", "seeing", "adapted"])
def test_a_reply_begins_as_the_cpus_wherever_the_experts_are(name, where, monkeypatch):
    def reply(**flags):
        with Chat(path, context=512, **options, **flags) as chat:
            return chat.reply(messages, max_tokens=40, **ASKED)

    path, options, messages = chat_options(name)
    right = reply(gpu_layers=0, hardware=seeing.EXACT)
    cache = 16 * where.endswith("GPU")
    hardware = replace(seeing.EXACT, require_gpu=True, cpu_moe=where != "gpu", moe_cache_mib=cache)
    if where == "disk":
        monkeypatch.setattr(loading, "plan_main_memory", lambda *_: MemoryPlan(512, 512, 1, True))
        monkeypatch.setattr(disk, "cache_budget", lambda held: path.stat().st_size // 4)
    found = reply(hardware=hardware)
    print(found.usage)
    assert found.content[:SAME_CHARACTERS] == right.content[:SAME_CHARACTERS]
    assert bool(found.usage.expert_bytes_read) == (where == "disk")
    assert found.usage.drafted_tokens or name != "drafting"
