"""Choose which of a test's many cases run by default. --exhaustive adds the rest."""

from itertools import product

import pytest


def sampled(cases, usual):
    """Parameters for every case, of which only those that `usual` accepts run by default."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*r, marks=() if usual(*r) else pytest.mark.exhaustive) for r in rows]


def covering(*axes):
    """Parameters for the whole product, of which enough run by default to use every value."""
    axes = list(map(list, axes))
    usual = [tuple(axis[n % len(axis)] for axis in axes) for n in range(max(map(len, axes)))]
    return sampled(product(*axes), lambda *case: case in usual)


def only_first(count, cases):
    """Parameters for every case, of which the first few run by default."""
    cases = list(cases)
    usual = [case if isinstance(case, tuple) else (case,) for case in cases[:count]]
    return sampled(cases, lambda *case: case in usual)
