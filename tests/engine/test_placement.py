import re
from collections import Counter
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware
from glmtool.engine import devices as engine_devices
from glmtool.engine import loading, main_memory
from glmtool.engine.context_size import default_contexts
from glmtool.engine.loading import Loader
from glmtool.engine.placement import MARGIN, place
from glmtool.model.model_file import open_whole_model
from glmtool.native import devices
from glmtool.native.context import Context
from glmtool.native.devices import Gpu
from glmtool.native.diagnosis import Machine
from glmtool.native.libllama import OutOfMemoryError
from glmtool.native.model import Model
from glmtool.options.running import DeviceOptions
from glmtool.report import Reporter
from tests.support import portable
from tests.support.footprints import GB, gpus, made_up

OUTPUT = (GB, 0, 0)
DENSE = made_up([*[(GB, 0, 0)] * 9, OUTPUT])
SPARSE = made_up([(GB, 0, 0), *[(GB, 10 * GB, 0)] * 8, OUTPUT], borrowed=4 * GB)
CACHING = made_up([*[(GB, 0, 20_000)] * 9, OUTPUT])
# About GLM-4.7-Flash in Q4_K_M.
FLASH = made_up([*[(2.4e7, 3.5e8, 1152)] * 47, (2.6e8, 0, 0)], 10**8, 1024, borrowed=17 * 10**7)
ANY = default_contexts(1 << 17)
PLENTY = 10_000 * GB
USUAL_BATCH = Hardware(ubatch_size=512)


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
    cards = gpus(*(each * GB + MARGIN + 2e7 for each in gigabytes))
    found = place(model, [4096], cards, PLENTY, USUAL_BATCH)
    assert (found.flags if found.needs_flags else None) == (flags and f"-c 4096 {flags}")


def test_the_context_gives_way_only_if_none_was_asked_for():
    card = gpus(12 * GB + MARGIN)
    assert place(CACHING, ANY, card, PLENTY)[:4] == (11_008, (10,), 0, False)
    assert place(CACHING, [50_000], card, PLENTY)[:4] == (50_000, (6,), 0, True)
    assert place(CACHING, ANY, gpus(8 * GB), PLENTY)[:4] == (8192, (6,), 0, True)


def test_one_more_gigabyte_does_not_shorten_the_context():
    less, more, ample = (place(FLASH, ANY, gpus(each * GB), PLENTY) for each in (18, 19, 21))
    assert less.context == more.context == ample.context == 32768
    assert less.n_cpu_moe > more.n_cpu_moe > ample.n_cpu_moe == 0


def test_an_integrated_gpus_memory_is_counted_once():
    discrete = place(CACHING, ANY, gpus(16 * GB), 14 * GB)
    integrated = place(CACHING, ANY, gpus(16 * GB, is_integrated=True), 14 * GB)
    assert (discrete.context, integrated.context) == (28_672, 11_008)  # 2 GB: half of what is left
    assert place(DENSE, ANY, gpus(16 * GB, is_integrated=True), 6 * GB).layers == (5,)


@pytest.mark.parametrize(
    ("gigabytes", "flags", "ubatch_size"),
    [
        (24, {}, 512),
        (19, {}, 2048),
        (12, {}, 4096),
        (4.5, {}, 2048),
        (2.5, {}, 2048),
        (12, {"ubatch_size": 512}, 512),
        (12, {"batch_size": 2048}, 2048),
    ],
)
def test_batches_grow_when_experts_leave_the_gpu(gigabytes, flags, ubatch_size):
    found = place(FLASH, ANY, gpus(gigabytes * GB), PLENTY, Hardware(**flags))
    assert found.ubatch_size == ubatch_size and sum(found.layers)
    assert (f"-ub {ubatch_size}" in found.flags) == (ubatch_size > 512)


def test_the_gpus_cache_of_experts_gets_its_room():
    plain, cached = (
        place(FLASH, ANY, gpus(12 * GB), PLENTY, Hardware(moe_cache_mib=mib)) for mib in (0, 3338)
    )
    assert cached.n_cpu_moe - plain.n_cpu_moe == 10


def test_several_gpus_keep_four_copies_of_the_mask():
    one, two = gpus(10 * GB + MARGIN + 10**6), gpus(*[5 * GB + MARGIN + 10**6] * 2)
    assert [sum(place(DENSE, [32768], cards, PLENTY).layers) for cards in (one, two)] == [10, 9]


def test_a_full_gpu_that_reports_no_memory_gets_no_layer():
    found = place(DENSE, [4096], [Gpu("CUDA0", "Full", 0, 0), *gpus(20 * GB)], PLENTY)
    assert found.layers == (0, 10) and found.needs_flags


@pytest.mark.parametrize(
    ("model", "cards", "memory", "on_disk", "caches_experts"),
    [
        (FLASH, [], 32, 0, False),
        (FLASH, [], 12, 9.0, True),
        (FLASH, [], 1, 17.1, False),
        (FLASH, gpus(8 * GB), 16, 0, False),
        (FLASH, gpus(8 * GB), 8, 6.6, True),
        (FLASH, gpus(32 * GB, is_integrated=True), 32, 0, False),
        (FLASH, gpus(32 * GB, is_integrated=True), 12, 9.0, True),
        (DENSE, [], 6, 4, False),
    ],
)
def test_what_the_memory_cannot_hold_stays_on_the_disk(
    model, cards, memory, on_disk, caches_experts
):
    found = place(model, ANY, cards, memory * GB)
    assert (found.on_disk / GB, found.caches_experts) == (
        pytest.approx(on_disk, abs=0.5),
        caches_experts,
    )
    assert found.on_gpu + found.in_memory + found.on_disk == model.dry_run.weights
    assert found.ubatch_size >= 2048 or not caches_experts
    if caches_experts and any(gpu.is_integrated for gpu in cards):
        assert (found.layers, found.n_cpu_moe) == ((48,), 47)


def test_a_mac_counts_what_metal_may_use(monkeypatch):
    monkeypatch.setattr(main_memory, "available_memory", lambda: 5 * GB)
    for platform, free in (("linux", 5 * GB), ("darwin", 20 * GB)):
        monkeypatch.setattr(main_memory, "sys", SimpleNamespace(platform=platform))
        assert main_memory.free_main_memory(gpus(20 * GB, is_integrated=True)) == free


def random_machines(count):
    """A model's layers, the model, each GPU's free memory and main memory, and if they are one."""
    random = np.random.default_rng(0)
    for _ in range(count):
        highest = [GB, random.choice([1, GB, 4 * GB]), random.choice([9000, 40_000])]
        layers = random.integers(0, highest, (random.integers(1, 20), 3)).tolist()
        memory = random.integers(1, 16 * GB, random.integers(2, 5))
        is_integrated = len(memory) == 2 and random.random() < 0.5
        yield layers, made_up(layers, 10**8, 2048, borrowed=GB), memory, is_integrated


def held(layers, found):
    """The weights and the cache of each layer, if it is on a GPU."""
    return [
        (dense + experts * (n >= found.n_cpu_moe), per_token * found.context)
        for n, (dense, experts, per_token) in enumerate(layers)
    ][len(layers) - sum(found.layers) :]


def test_no_gpu_is_ever_overfilled():
    placed = 0
    for layers, model, memory, _ in random_machines(200):
        found = place(model, ANY[::8], gpus(*memory[1:]), PLENTY)
        placed, sizes = placed + found.needs_flags, list(map(sum, held(layers, found)))
        for count, free in zip(found.layers, memory[1:], strict=True):
            compute = (10**8 + 2048 * found.context) * found.ubatch_size // 512
            assert not count or sum(sizes[:count]) + MARGIN + compute <= free
            del sizes[:count]
    assert placed > 100


def test_more_memory_never_gives_a_worse_plan():
    random, crossed, started_on_the_cpu = np.random.default_rng(1), 0, 0
    for layers, model, memory, is_integrated in random_machines(40):
        memory, plans = memory // 8, []
        for _ in range(30):
            cards = gpus(*memory[1:], is_integrated=is_integrated)
            plans.append(place(model, ANY[::8], cards, memory[0]))
            memory[random.integers(len(memory))] += random.integers(1, 3 * GB)
        started_on_the_cpu += not any(plans[0].layers)
        # With experts on the disk, a context takes some of their room.
        contexts = [plan.context for plan in plans if not plan.on_disk]
        weights = [sum(weight for weight, _ in held(layers, plan)) for plan in plans]
        assert (contexts, weights) == (sorted(contexts), sorted(weights))
        crossed += plans[0].needs_flags and not plans[-1].needs_flags
    assert min(crossed, started_on_the_cpu) > 10


@pytest.fixture
def path(script):
    return script({("a",): ("b",)}, context=1 << 16)


@pytest.mark.parametrize("card", [Gpu("G", "Full", 10**6, GB), Gpu("CUDA0", "Full", 0, 0)])
def test_a_full_gpu_is_a_warning_or_an_error(card, path, monkeypatch, reporter):
    monkeypatch.setattr(engine_devices, "examine", lambda: Machine(gpus=[card]))
    Chat(path, reporter=reporter).close()
    assert "No layer fits" in reporter.warnings[0]
    assert "all layers on the CPU" in reporter.notices[0]
    with pytest.raises(OutOfMemoryError):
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


def test_a_plan_reaches_llama_cpp_and_is_reported(monkeypatch, reporter):
    path = portable.shared("4.5")
    card = gpus(MARGIN + path.stat().st_size - 1_000_000)
    monkeypatch.setattr(engine_devices, "examine", lambda: Machine(gpus=card))
    with Chat(path, context=64, hardware=Hardware(ubatch_size=1), reporter=reporter) as chat:
        assert chat.context_size == 64
    assert "placed as by -c 64 -ngl 4 --n-cpu-moe" in reporter.notices[0]
    assert "of weights on the CPU" in reporter.notices[1]


def test_main_memory_bounds_an_integrated_gpu_under_ngl_too(path, monkeypatch):
    def offloaded(*arguments, **options):
        model = Model(*arguments, **options | {"gpu_layers": 0})
        model.layers_by_device, model.cpu_bytes = Counter({"G0": 2}), 0
        return model

    sizes = []
    monkeypatch.setattr(loading, "Model", offloaded)
    monkeypatch.setattr(main_memory, "available_memory", lambda: 40_000_000)
    for is_integrated in (False, True):
        card = gpus(GB, is_integrated=is_integrated)
        monkeypatch.setattr(engine_devices, "examine", partial(Machine, gpus=card))
        monkeypatch.setattr(devices, "gpus", card.copy)
        with Chat(path, gpu_layers=2) as chat:
            sizes.append(chat.context_size)
    assert sizes[0] == 32768 > sizes[1]


def test_a_context_that_exceeds_main_memory_is_a_warning_that_names_the_largest(
    path, monkeypatch, reporter
):
    monkeypatch.setattr(main_memory, "available_memory", lambda: path.stat().st_size + 40_000_000)
    Chat(path, context=60_000, gpu_layers=0, reporter=reporter).close()
    largest = int(re.search(r"-c (\d+)", reporter.warnings.pop())[1])
    for context, warnings in ((largest, 0), (largest + 256, 1)):
        Chat(path, context=context, gpu_layers=0, reporter=reporter).close()
        assert len(reporter.warnings) == warnings


@pytest.mark.parametrize(("flags", "batch_size"), [({"cpu_moe": True}, 4096), ({}, 512)])
def test_experts_that_the_users_flags_move_get_large_batches_too(monkeypatch, flags, batch_size):
    monkeypatch.setattr(engine_devices, "examine", partial(Machine, gpus=gpus(8 * GB)))
    options = DeviceOptions(gpu_layers=99, hardware=Hardware(**flags))
    loader = Loader(open_whole_model(portable.shared("sparse")), options, Reporter(), context=4096)
    with closing(loader.model()) as model, closing(loader.context(model)) as context:
        assert context.batch_size == batch_size


def test_the_gpus_cache_of_experts_is_left_out_where_there_is_no_gpu(reporter):
    hardware = Hardware(moe_cache_mib=64, moe_cache_cpu_share=0.5)
    Chat(portable.shared("4.5"), gpu_layers=0, hardware=hardware, reporter=reporter).close()
    assert "--moe-cache-mib" in reporter.notices[0]


def test_a_context_that_the_whole_machine_could_not_hold_is_refused(path, monkeypatch):
    monkeypatch.setattr(main_memory, "available_memory", lambda: 50_000_000)
    monkeypatch.setattr(loading, "memory_and_swap", lambda: 60_000_000)
    with pytest.raises(OutOfMemoryError, match="60,000"):
        Chat(path, context=60_000, gpu_layers=0)
