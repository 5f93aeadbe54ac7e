"""Experts on the disk, judged by llama.cpp with the whole file in memory."""

import os
import shutil
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from glmtool.convert import split
from glmtool.engine.disk import disk_experts
from glmtool.engine.loading import Loader
from glmtool.model.model_file import open_whole_model
from glmtool.native.context import BatchToken, Context
from glmtool.native.model import Model
from glmtool.native.observer import Observer
from glmtool.options.hardware import Hardware
from glmtool.options.running import DeviceOptions
from glmtool.report import DiskError, Reporter
from tests.support import portable
from tests.support.cases import covering

TOKENS = np.random.default_rng(0).integers(0, 256, 80).tolist()
ENTRIES = [BatchToken(0, position, token, True) for position, token in enumerate(TOKENS)]
BATCHES = [ENTRIES[:40], ENTRIES[40:43], *([entry] for entry in ENTRIES[43:])]
ON_THE_CPU = DeviceOptions(gpu_layers=0, hardware=Hardware(repack=False))


@contextmanager
def loaded(path, share=None, observer=None, **changes):
    """A context whose cache holds this share of the experts. With None, llama.cpp has them all."""
    file, experts = open_whole_model(path), None
    if share is not None:
        footprint = Loader(file, ON_THE_CPU, Reporter(), context=256).footprint
        experts = replace(disk_experts(file, footprint, ON_THE_CPU, share), **changes)
    with (
        closing(Model(path, gpu_layers=0, hardware=ON_THE_CPU.hardware, experts=experts)) as model,
        closing(Context(model, 512, 2, observer=observer)) as context,
    ):
        yield context


def logits(context, batches=BATCHES, **options):
    context.memory.trim(0, 0)
    rows = []
    for batch in batches:
        context.decode(batch, **options)
        rows += map(context.logits, range(len(batch)))
    return np.array(rows)


def right_logits(path):
    with loaded(path) as context:
        return logits(context)


@pytest.mark.parametrize(
    ("family", "outtype", "share"),
    covering(["4.5", "4.5v", "4.7-flash", "5.2", "5.3-flash"], ["f32", "q4_0"], [0.5, 0, 1]),
)
def test_the_logits_are_the_same_to_the_bit(family, outtype, share):
    path = portable.shared(family, outtype)
    with loaded(path, share) as context:
        assert np.array_equal(logits(context), right_logits(path))
        cache = context.model.expert_cache
    assert cache.total.missed and (cache.total.missed == cache.total.needed) == (share == 0)
    assert (cache.total.bytes <= cache.experts.size) == (share == 1)


def test_so_they_are_in_a_split_file_and_as_a_gpu_would_read_them():
    path = portable.shared("4.5")
    first, *_ = split(path, "shards/", split_max_tensors=5)
    with loaded(first, 0.5, upload_batch=3) as context:
        assert np.array_equal(logits(context), right_logits(path))
        assert len({t.path for t in context.model.expert_cache.experts.tensors.values()}) > 2


@pytest.mark.parametrize("family", ["4.5", "5.3-flash"])
def test_so_they_are_in_batches_whose_buffer_is_given_back(family):
    entries = [BatchToken(0, position, position % 256, True) for position in range(512)]
    batches, path = [entries[:128], entries[128:256], entries[256:257]], portable.shared(family)
    with loaded(path, 0.5) as context, loaded(path) as whole:
        assert np.array_equal(logits(context, batches), logits(whole, batches))


def test_exactly_the_chosen_experts_are_read_once_and_an_observer_sees_their_own_ids():
    def chosen_by(share, batch):
        seen = {}
        names = [name for name in file.tensors if "_exps" in name]
        observer = Observer(names, lambda p: seen.update({p.weight: p.experts.tolist()}))
        with loaded(file.path, share, observer) as context:
            context.decode(batch)
            return seen, context.model.expert_cache

    file = open_whole_model(portable.shared("4.5"))
    for batch in (ENTRIES[:1], ENTRIES[:40]):
        (right, _), (found, cache) = chosen_by(None, batch), chosen_by(0.5, batch)
        one = {name: file.tensors[name].size // file.tensors[name].info.shape[0] for name in right}
        assert found == right
        assert cache.last.bytes == sum(len(np.unique(right[name])) * one[name] for name in right)


def test_the_cache_follows_the_free_memory_even_in_the_middle_of_a_batch():
    path, sizes = portable.shared("4.5"), np.random.default_rng(0)
    right, is_done = right_logits(path), threading.Event()
    with loaded(path, 1, budget=lambda held: int(sizes.integers(path.stat().st_size))) as context:
        cache = context.model.expert_cache

        def resize():
            while not is_done.wait(0.0002):
                cache.resize()

        (thread := threading.Thread(target=resize)).start()
        try:
            assert all(np.array_equal(logits(context), right) for _ in range(3))
        finally:
            is_done.set()
            thread.join()
        for budget, is_empty in ((1 << 40, False), (-1, True)):
            cache.experts = replace(cache.experts, budget=lambda held, budget=budget: budget)
            cache.resize()
            logits(context, BATCHES[:1])
            cache.resize()
            assert (cache.on_disk == cache.experts.size) == is_empty


def test_a_short_read_is_an_error_and_leaves_nothing_wrong_in_the_cache():
    whole = portable.shared("4.5")
    path = Path(shutil.copy(whole, "copy.gguf"))
    with loaded(path, 0.5) as context:
        os.truncate(path, whole.stat().st_size // 2)
        for batch in BATCHES[0], ENTRIES[:1]:
            with pytest.raises(DiskError, match=r"copy\.gguf"):
                logits(context, [batch])
        shutil.copyfile(whole, path)
        context.memory.wipe()
        assert np.array_equal(logits(context), right_logits(whole))


def test_preferring_cached_experts_misses_fewer_and_only_where_it_is_allowed():
    path, misses = portable.shared("4.5"), []
    for may_prefer in (False, True):
        with loaded(path, 0.5, preference=0.5) as context:
            found = logits(context, may_prefer=may_prefer)
            misses.append(context.model.expert_cache.total.missed)
        assert np.array_equal(found, right_logits(path)) != may_prefer
    assert misses[1] < 0.9 * misses[0]
