"""Which type `pull` takes, and what `fit` says of a plan."""

from dataclasses import replace

import pytest
from gguf import GGMLQuantizationType

from glmtool.engine.capacity import Capacity, fits, least_memory
from glmtool.engine.speed import Bandwidths, tokens_per_second
from glmtool.library.choosing import best_of, worth_pulling
from glmtool.library.shapes import shaped, usual_types
from tests.support.footprints import GB, gpus

# From the listing of unsloth/GLM-4.7-Flash-GGUF, in GB. The model has 29.94 billion weights.
LISTING = {
    "BF16": 59.9,
    "UD-Q8_K_XL": 35.1,
    "Q8_0": 31.8,
    "UD-Q6_K_XL": 26.2,
    "UD-Q5_K_XL": 21.7,
    "Q4_1": 19.0,
    "Q4_K_M": 18.3,
    "UD-Q4_K_XL": 17.5,
    "IQ4_XS": 16.3,
    "Q3_K_M": 14.6,
    "Q3_K_S": 13.3,
    "Q2_K_L": 11.4,
    "UD-IQ2_XXS": 10.5,
    "UD-TQ1_0": 8.3,
}
Q4_K = GGMLQuantizationType.Q4_K
FILES = {
    name: shaped("glm-4.7-flash", 8 * size / 29.94, Q4_K, name) for name, size in LISTING.items()
}
FLASH = FILES["Q4_K_M"].profile


def machine(main, *cards, is_integrated=False):
    """From the gigabytes that are free."""
    return Capacity(gpus(*(c * GB for c in cards), is_integrated=is_integrated), int(main * GB))


MACHINES = {
    "a laptop of 8 GB": (machine(6), "UD-Q4_K_XL", "disk"),
    "a laptop of 16 GB": (machine(13), "Q2_K_L", "memory"),
    "64 GB and no GPU": (machine(60), "UD-Q5_K_XL", "memory"),
    "a card of 8 GB and 16 GB": (machine(13, 7.5), "IQ4_XS", "memory"),
    "a card of 16 GB and 32 GB": (machine(28, 16), "UD-Q5_K_XL", "memory"),
    "a card of 24 GB and 64 GB": (machine(60, 24.5), "UD-Q5_K_XL", "GPU"),
    "two cards of 24 GB": (machine(120, 24.5, 25), "UD-Q6_K_XL", "GPU"),
    "a Mac of 32 GB": (machine(22.9, 22.9, is_integrated=True), "Q4_K_M", "GPU"),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_choice_on_a_typical_machine(name):
    free, label, slowest_place = MACHINES[name]
    best = best_of(list(FILES.values()), free, None)
    plan = best.plan(free, None)
    is_on_gpus = sum(plan.layers) == len(FLASH.footprint.dense) and not plan.n_cpu_moe
    place = "disk" if plan.on_disk else "GPU" if is_on_gpus else "memory"
    assert (best.label, place) == (label, slowest_place)


def test_a_long_context_takes_a_smaller_type():
    mac = MACHINES["a Mac of 32 GB"][0]
    assert best_of(list(FILES.values()), mac, 131072).label == "Q3_K_M"


@pytest.mark.parametrize("name", ["glm-5.3", "glm-4-32b"], ids=["too slow", "too large"])
def test_no_type_is_taken_of_a_model_far_beyond_the_memory(name):
    assert best_of(usual_types(name), machine(8), None) is None


@pytest.mark.parametrize(
    ("labels", "left"),
    [
        ("BF16 f32 Q8_0 Q4_0 q5_1 Q4_0_4_8 IQ4_NL UD-TQ1_0", "Q8_0 IQ4_NL UD-TQ1_0"),
        ("F16 Q4_0", "Q4_0"),
        ("F16", "F16"),
    ],
)
def test_legacy_and_unquantised_types_are_a_last_resort(labels, left):
    assert worth_pulling(labels.split()) == left.split()


@pytest.mark.parametrize("free", [machine(6), machine(21), machine(28, 8), machine(60, 24.5)])
def test_the_largest_context_keeps_the_plan_and_a_quarter_more_does_not(free):
    def places(context):
        plan = free.plan(FLASH.footprint, [context])
        return fits(plan), bool(plan.on_disk), bool(plan.n_cpu_moe), plan.layers

    usual = FILES["Q4_K_M"].plan(free, None)
    largest = free.largest_context(FLASH.footprint, FLASH.trained_context, usual)
    assert places(usual.context) == places(largest) != places(largest * 5 // 4)


def test_a_token_takes_the_time_of_its_bytes_in_each_place():
    sizes, free = FLASH.footprint, machine(28, 8)
    dense, chosen = sizes.dense.sum(), sizes.experts.sum() * 4 / 64
    plan = free.plan(sizes, [2048])._replace(n_cpu_moe=len(sizes.dense))
    slow = Bandwidths({Q4_K: 1e6}, [{Q4_K: 4e6}], 1e3)  # so that a layer's own time is nothing
    assert 1 / tokens_per_second(FLASH, plan, slow) == pytest.approx(
        dense / 4e6 + chosen / 1e6, 1e-3
    )
    on_disk = plan._replace(on_disk=sizes.experts.sum() / 2)
    assert 1 / tokens_per_second(FLASH, on_disk, slow) == pytest.approx(chosen / 2 / 1e3, 1e-2)


def test_the_least_memory_is_far_less_only_for_a_mixture_of_experts():
    whole = least_memory(sizes := FLASH.footprint, 8192)
    assert whole == pytest.approx(sizes.dry_run.weights + sizes.working_memory(8192), abs=1)
    assert sizes.dense.sum() < least_memory(sizes, 8192, with_disk=True) < whole / 4
    dense = replace(sizes, dense=sizes.dense + sizes.experts, experts=0 * sizes.experts)
    assert least_memory(dense, 8192, with_disk=True) == least_memory(dense, 8192)
