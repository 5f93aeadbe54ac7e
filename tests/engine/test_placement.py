import re
from contextlib import closing

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware
from glmtool.engine import loading
from glmtool.engine.footprint import Footprint, Layer, footprint
from glmtool.engine.placement import MARGIN, Placement, place
from glmtool.modelfile.model_file import open_whole_model
from glmtool.native import context as native_context
from glmtool.native.context import Context
from glmtool.native.devices import Gpu
from glmtool.native.diagnosis import Machine
from glmtool.native.library import Log, OutOfMemoryError
from glmtool.native.model import Model
from glmtool.report import GlmtoolError
from tests.support import portable

GB = 10**9
OUTPUT = Layer(GB)
DENSE = Footprint([*[Layer(GB)] * 9, OUTPUT], 0, 0)
SPARSE = Footprint([Layer(GB), *[Layer(GB, 10 * GB)] * 8, OUTPUT], 0, 0, borrowed=4 * GB)
CACHING = Footprint([*[Layer(GB, 0, 20_000)] * 9, OUTPUT], 0, 0)


@pytest.mark.parametrize(
    ("model", "gigabytes", "flags"),
    [
        (DENSE, [10], None),
        (DENSE, [6, 6], None),
        (DENSE, [9.9], "-ngl 9"),
        (DENSE, [3, 4], "-ngl 7 --tensor-split 3,4"),
        (SPARSE, [90], None),
        (SPARSE, [89], "-ngl 10 --n-cpu-moe 2"),
        (SPARSE, [34], "-ngl 10 --n-cpu-moe 7"),
        (SPARSE, [33], "-ngl 10 --n-cpu-moe 8"),
        (SPARSE, [14], "-ngl 10 --n-cpu-moe 9"),
        (SPARSE, [8], "-ngl 4 --n-cpu-moe 9"),
        (SPARSE, [24, 24], "-ngl 10 --n-cpu-moe 6 --tensor-split 7,3"),
        (SPARSE, [67, 23], "-ngl 10 --tensor-split 7,3"),  # by memory, the first would get 8
    ],
)
def test_experts_go_first_and_then_layers(model, gigabytes, flags):
    found = place(model, [int(each * GB) + MARGIN for each in gigabytes], 4096, 8192)
    assert (found and found.flags) == (flags and f"-c 4096 {flags}")


def test_the_context_gives_way_only_if_none_was_asked_for():
    assert place(CACHING, [11 * GB + MARGIN], None, 1 << 17) is None
    assert place(CACHING, [11 * GB + MARGIN], 50_000, 1 << 17) == Placement(50_000, (6,), 0)
    assert place(CACHING, [8 * GB], None, 1 << 17) == Placement(11_008, (6,), 0)


def test_no_gpu_is_ever_overfilled():
    random, placed = np.random.default_rng(0), 0
    for _ in range(300):
        sizes = random.integers(0, [GB, 4 * GB, 9000], (random.integers(1, 30), 3)).tolist()
        model = Footprint([Layer(*each) for each in sizes], 10**8, 2048, borrowed=GB)
        free = random.integers(1, 24 * GB, random.integers(1, 4)).tolist()
        if found := place(model, free, None, 1 << 17):
            placed, start = placed + 1, len(sizes) - sum(found.layers)
            for count, memory in zip(found.layers, free, strict=True):
                held = sum(
                    fixed + per_token * found.context + experts * (n >= found.n_cpu_moe)
                    for n, (fixed, experts, per_token) in enumerate(sizes)
                    if start <= n < start + count
                )
                assert not count or held + MARGIN + 10**8 + 2048 * found.context <= memory
                start += count
    assert placed > 100


@pytest.mark.parametrize(
    ("name", "cache_type", "slack"),
    [("plain", "f16", 1), ("4.5", "q8_0", 1), ("sparse", "f32", 1.3), ("hybrid", "f16", 1.01)],
)
def test_the_estimate_is_what_llama_cpp_allocates(tmp_path, monkeypatch, name, cache_type, slack):
    path, log = portable.converted(tmp_path, name), Log()
    monkeypatch.setattr(native_context, "captured_log", lambda: log)
    hardware = Hardware(cache_type_k=cache_type, cache_type_v=cache_type)
    with closing(Model(path, gpu_layers=0, hardware=hardware)) as model:
        Context(model, 8192, 1).close()
    file = open_whole_model(path)
    layers = footprint(file, hardware, slots=0).layers
    caches = sum(map(float, re.findall(r"KV buffer size = +(\S+)", "".join(log.lines)))) * 2**20
    assert 0.99 < sum(layer.per_token for layer in layers) * 8192 / caches < slack + 0.01
    embeddings = file.tensors["token_embd.weight"].size
    assert sum(layer.fixed + layer.experts for layer in layers) == model.weight_bytes - embeddings
    assert any(layer.experts for layer in layers) == (name != "plain")


def test_latent_attention_takes_one_cache_type(tmp_path):
    with pytest.raises(GlmtoolError, match="-ctk and -ctv alike"):
        Chat(portable.converted(tmp_path, "sparse"), hardware=Hardware(cache_type_k="q8_0"))


@pytest.fixture
def path(script):
    return script({("a",): ("b",)}, context=1 << 16)


def test_a_full_gpu_is_a_warning_or_an_error(path, monkeypatch, reporter):
    monkeypatch.setattr(loading, "examine", lambda: Machine(gpus=[Gpu("G", "Full", 10**6, GB)]))
    Chat(path, reporter=reporter).close()
    assert "No layer fits in the 1.0 MB" in reporter.warnings[0]
    assert "all layers on the CPU" in reporter.notices[0]
    with pytest.raises(GlmtoolError, match="No layer fits"):
        Chat(path, hardware=Hardware(require_gpu=True))


def test_a_context_that_was_not_asked_for_shrinks_until_it_fits(path, monkeypatch):
    def small_machine(model, size, *others, **options):
        if size > 10_000:
            raise OutOfMemoryError
        return Context(model, size, *others, **options)

    monkeypatch.setattr(loading, "Context", small_machine)
    with Chat(path) as chat:
        assert chat.context_size == 8192
    with pytest.raises(OutOfMemoryError):
        Chat(path, context=20_000)
