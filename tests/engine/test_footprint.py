"""Predicted memory, judged by the buffers that llama.cpp logs in a real load."""

import logging
import re
from contextlib import closing

import pytest

from glmtool.chat import Chat, Hardware
from glmtool.engine import main_memory
from glmtool.engine.loading import Loader
from glmtool.model.model_file import open_whole_model
from glmtool.options.running import DeviceOptions
from glmtool.report import OptionError, Reporter
from tests.support import portable
from tests.support.cases import sampled
from tests.support.families import CASES

ALLOCATED = re.compile(r"(\S+) +(model|KV|RS|compute|output) buffer size = +(\S+) MiB")
needs_torch = pytest.mark.skipif(not portable.HAS_TORCH, reason="transformers saves each family")


def loader(path, context, **flags):
    options = DeviceOptions(gpu_layers=0, hardware=Hardware(**flags))
    return Loader(open_whole_model(path), options, Reporter(), context=context, spare_slots=3)


def allocated(caplog, path, context, **flags):
    """In bytes: all buffers, and those of repacked weights."""
    real = loader(path, context, **flags)
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "glmtool.llama"), closing(real.model()) as model:
        real.context(model).close()
    sizes = [(name, float(size) * 2**20) for name, _, size in ALLOCATED.findall(caplog.text)]
    repacked = sum(size for name, size in sizes if name not in ("CPU", "CPU_Mapped"))
    return sum(size for _, size in sizes), repacked


def assert_near(footprint, context, real):
    ratio = (footprint.dry_run.weights + footprint.working_memory(context)) / real
    print(f"ratio {ratio:.3f}")
    assert 0.9 < ratio < 1.1


@needs_torch
@pytest.mark.parametrize("case", sampled(CASES, {"glm4", "4.5", "5.2", "5.3-flash"}.__contains__))
def test_every_family_is_predicted_within_a_tenth(family, caplog, case):
    path = family(case).path
    for context, flags in ((512, {}), (9000, {"flash_attention": False})):
        footprint = loader(path, context, **flags).footprint
        assert_near(footprint, context, allocated(caplog, path, context, **flags)[0])


@pytest.mark.parametrize("name", portable.CACHES)
def test_so_are_the_contexts_between_those_that_were_measured(caplog, name):
    path = portable.shared(name)
    footprint = loader(path, None).footprint
    assert footprint.dry_run.contexts == [2048, 4096]
    assert_near(footprint, 3072, allocated(caplog, path, 3072)[0])


def test_a_larger_batch_is_predicted_from_the_usual_one(caplog):
    path = portable.shared("sparse")
    footprint = loader(path, 4096).footprint.with_ubatch(4096)
    assert_near(footprint, 4096, allocated(caplog, path, 4096, ubatch_size=4096)[0])


def test_room_is_kept_for_every_logit_that_will_be_asked_for():
    file, devices = open_whole_model(portable.shared("plain")), DeviceOptions(gpu_layers=0)
    every = Loader(file, devices, Reporter(), context=64, wants_all_logits=True)
    with closing(every.model()) as model, closing(every.context(model)) as context:
        assert context.outputs == 64


def test_each_layer_has_its_own_weights_and_its_own_kind_of_cache():
    path = portable.shared("hybrid")
    footprint = loader(path, None).footprint
    grows = footprint.caches(4096) > 1.5 * footprint.caches(2048)
    assert grows.tolist() == [False, True, False, True, False]
    assert (footprint.caches(2048) > 0).tolist() == [True] * 4 + [False]
    assert (footprint.experts > 0).tolist() == [False, True, True, True, False]
    embeddings = open_whole_model(path).tensors["token_embd.weight"].size
    in_layers = footprint.dense.sum() + footprint.experts.sum()
    assert in_layers + embeddings == pytest.approx(footprint.dry_run.weights, rel=0.01)


def repackable(name):
    path = portable.shared(name, "q4_0")
    if not loader(path, 256).footprint.dry_run.repacked:
        pytest.skip("llama.cpp repacks no Q4_0 on this CPU")
    return path


@pytest.mark.parametrize("repack", [True, False])
@pytest.mark.parametrize("mmap", [True, False])
def test_repacked_weights_are_counted(caplog, repack, mmap):
    quantised = repackable("4.5")
    flags = {"repack": repack, "mmap": mmap, "ubatch_size": 32}
    flags |= {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}
    footprint = loader(quantised, 256, **flags).footprint
    total, repacked = allocated(caplog, quantised, 256, **flags)
    assert bool(repacked) == repack
    assert footprint.dry_run.repacked == pytest.approx(repacked, rel=0.01)
    assert_near(footprint, 256, total)


@pytest.mark.parametrize(
    ("spare", "flags", "stays_mapped"),
    [(1000, {}, False), (-1000, {}, True), (-1000, {"mmap": False}, False)],
)
def test_weights_stay_mapped_when_their_copies_would_not_fit(
    monkeypatch, caplog, reporter, spare, flags, stays_mapped
):
    quantised = repackable("glm4")
    footprint = loader(quantised, 256).footprint
    needed = footprint.dry_run.weights + footprint.working_memory(256)
    monkeypatch.setattr(main_memory, "available_memory", lambda: int(needed) + spare)
    assert bool(allocated(caplog, quantised, 256, **flags)[1]) != stays_mapped
    monkeypatch.setattr(main_memory, "available_memory", lambda: int(needed) + spare * 1000)
    Chat(
        quantised, context=256, gpu_layers=0, hardware=Hardware(**flags), reporter=reporter
    ).close()
    assert ("as by --no-repack" in "".join(reporter.notices)) == stays_mapped


def test_latent_attention_takes_one_cache_type():
    with pytest.raises(OptionError, match="-ctv"):
        Chat(portable.shared("sparse"), hardware=Hardware(cache_type_k="q8_0"))
