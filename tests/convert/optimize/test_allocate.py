"""The knapsack, and the probes' groups. Neither runs a model."""

from itertools import product

import pytest
from gguf import GGMLQuantizationType as Type
from hypothesis import given
from hypothesis import strategies as st

from glmtool.convert.optimize.search.allocate import Offer, allocate, allocate_in_time
from glmtool.convert.optimize.search.sensitivity import first_groups, most_probes, next_groups

BITS = {Type.Q2_K: 2, Type.Q3_K: 3, Type.Q4_K: 4, Type.Q6_K: 6}


@given(
    st.lists(st.tuples(st.integers(1, 9), st.floats(0.01, 100)), min_size=1, max_size=5),
    st.floats(0, 1.2),
)
def test_the_choice_fits_and_is_within_one_step_of_the_best(tensors, share):
    offers = {
        str(index): [Offer(size * bits, weight * 4.0**-bits, kind) for kind, bits in BITS.items()]
        for index, (size, weight) in enumerate(tensors)
    }
    weights = sum(size for size, _ in tensors)
    budget = int(weights * (2 + 4 * share))
    chosen = allocate(offers, budget)
    left = budget - sum(offer.size for offer in chosen.values())
    assert left >= 0
    assert not [
        o for name, own in offers.items() for o in own if 0 < o.size - chosen[name].size <= left
    ]
    # Every mix that leaves room for the largest single step costs at least as much.
    room = budget - 2 * max(size for size, _ in tensors)
    rivals = [mix for mix in product(*offers.values()) if sum(o.size for o in mix) <= room]
    cost = sum(offer.cost for offer in chosen.values())
    assert all(cost <= sum(o.cost for o in mix) * (1 + 1e-9) for mix in rivals)


@pytest.mark.parametrize(("most_time", "slow"), [(8, "abcd"), (6.5, "cd"), (4, ""), (1, "")])
def test_the_slow_type_goes_where_it_gains_most(most_time, slow):
    offers = {
        name: [Offer(3, 2.0**n, Type.Q3_K, 1), Offer(3, 0.7 * 2.0**n, Type.IQ3_S, 2)]
        for n, name in enumerate("abcd")
    }
    chosen = allocate_in_time(offers, 12, most_time)
    assert "".join(name for name in chosen if chosen[name].type == Type.IQ3_S) == slow


def layers(count):
    return [f"blk.{n}.{kind}.weight" for n in range(count) for kind in ("attn_v", "ffn_down")]


def test_the_groups_hold_each_tensor_once():
    for count in range(1, 12):
        names = ["output.weight", *layers(count)]
        assert sorted(name for group in first_groups(names) for name in group) == sorted(names)


def test_probing_finds_one_costly_tensor_and_does_not_grow_with_depth():
    for count in (30, 90):
        names, probes = layers(count), {}
        while groups := next_groups(names, probes):
            probes |= {
                each: len(each) + 500 * ("blk.17.ffn_down.weight" in each) for each in groups
            }
        assert ("blk.17.ffn_down.weight",) in probes
        assert len(probes) <= most_probes(names) == 50
