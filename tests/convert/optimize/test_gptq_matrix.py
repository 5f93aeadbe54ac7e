"""Rounding one matrix with error feedback. The gguf package decodes what we pack."""

from functools import cache

import gguf
import numpy as np
import pytest

from glmtool.convert.optimize.gptq.matrix import cholesky
from glmtool.convert.optimize.gptq.matrix.formats import FORMATS
from glmtool.convert.optimize.gptq.matrix.input_statistics import (
    Activations,
    InputStatistics,
    PooledInputs,
)
from glmtool.convert.optimize.gptq.matrix.rows import round_rows
from glmtool.quant import kernels
from tests.support.cases import covering

WIDTH, ALL = 512, slice(None)
Q4_K = gguf.GGMLQuantizationType.Q4_K


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@cache
def correlated(count, seed):
    """Inputs whose directions differ in strength, as a real model's do."""
    strengths = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.6
    return normal(count, WIDTH, seed=seed) * strengths @ normal(WIDTH, WIDTH, seed=99)


def samples(inputs, input_error=None, residual_error=None):
    input_error = np.zeros_like(inputs) if input_error is None else input_error
    return Activations(inputs.copy(), input_error, residual_error).tempered()


def with_feedback(rows, kind, seen, pool=None):
    statistics = InputStatistics(seen, pool, len(rows))
    hessian = statistics.factored_hessian(kind)
    data = round_rows(statistics.corrected_weights(rows, ALL, hessian), kind, hessian)
    return gguf.dequantize(np.ascontiguousarray(data), kind)


def plainly(rows, kind, inputs):
    """Our kernels give ggml's bytes, and do not take seconds to build the tables of IQ2."""
    data = kernels.encode(rows, gguf.GGMLQuantizationType.F32, kind, np.square(inputs).mean(axis=0))
    return gguf.dequantize(data.reshape(len(rows), -1), kind)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_each_type_beats_ggmls_rounding_on_unseen_inputs(kind):
    rows, inputs, unseen = normal(21, WIDTH), correlated(4000, 1), samples(correlated(500, 2))
    ours = unseen.error(rows, ALL, with_feedback(rows, kind, samples(inputs)))
    assert ours < 0.6 * unseen.error(rows, ALL, plainly(rows, kind, inputs))


@pytest.mark.parametrize("name", ["Q3_K", "IQ3_S"])
def test_rounded_rows_keep_their_length_along_the_original(name):
    rows, kind = normal(64, WIDTH, seed=7), gguf.GGMLQuantizationType[name]
    found = with_feedback(rows, kind, samples(normal(4000, WIDTH, seed=1)))
    assert np.vdot(rows, found) / np.vdot(rows, rows) == pytest.approx(1, abs=0.008)


def test_a_group_of_zeros_leaves_the_rest_of_an_iq3_s_block_in_place():
    rows, kind = normal(16, WIDTH), gguf.GGMLQuantizationType.IQ3_S
    rows[:, 32:64] = 0
    found = with_feedback(rows, kind, samples(normal(4000, WIDTH, seed=1)))
    assert np.linalg.norm(found - rows) < 0.2 * np.linalg.norm(rows)


AWKWARD = {
    "none": lambda inputs: inputs[:0],
    "zeros": lambda inputs: 0 * inputs,
    "all alike": lambda inputs: np.ones_like(inputs),
    "dead columns": lambda inputs: inputs * (np.arange(WIDTH) % 3 == 0),
    "one live column": lambda inputs: inputs * (np.arange(WIDTH) == 7),
    "tiny": lambda inputs: inputs * np.float32(1e-18),
    "not a number": lambda inputs: inputs * np.float32("nan"),
}


@pytest.mark.parametrize(("spoil", "kind"), covering(AWKWARD, ["Q4_K", "Q4_0", "IQ3_XXS"]))
def test_a_singular_h_still_rounds_well(spoil, kind):
    rows, kind = normal(16, WIDTH), gguf.GGMLQuantizationType[kind]
    rows[3], rows[4, :256] = 0, 0
    found = with_feedback(rows, kind, samples(AWKWARD[spoil](correlated(300, 1))))
    assert np.square(found - rows).mean() < 0.15 and not found[3].any()


@pytest.mark.parametrize("height", [16, 400])
def test_the_error_of_earlier_layers_is_mended(height):
    rows = normal(height, WIDTH)
    seen, unseen = (
        samples(x, input_error=0.4 * x) for x in (correlated(4000, 1), correlated(500, 2))
    )
    left_alone = unseen.error(rows, ALL, rows)
    assert unseen.error(rows, ALL, with_feedback(rows, Q4_K, seen)) < 0.4 * left_alone


def test_a_drift_in_the_residual_is_mended():
    rows, error = normal(16, WIDTH), 0.4 * normal(WIDTH, 16, seed=5)
    seen, unseen = (
        samples(x, residual_error=x @ error) for x in (correlated(4000, 1), correlated(500, 2))
    )
    left_alone = unseen.error(rows, ALL, rows)
    assert unseen.error(rows, ALL, with_feedback(rows, Q4_K, seen)) < 0.4 * left_alone


def test_one_tokens_huge_drift_does_not_decide_the_fit():
    rows, inputs = normal(16, WIDTH), correlated(2000, 1)
    drift = normal(2000, 16, seed=5)
    drift[::500] *= 1e4
    found = with_feedback(rows, Q4_K, samples(inputs, residual_error=drift))
    assert np.linalg.norm(found - rows) < 0.15 * np.linalg.norm(rows)


def test_a_stressed_token_has_far_less_error():
    rows, inputs = normal(32, WIDTH), normal(2000, WIDTH, seed=1)
    first, sink = np.arange(2000) == 0, samples(inputs[:1])
    usual, stressed = (
        sink.error(rows, ALL, with_feedback(rows, Q4_K, samples(inputs).stressed(first, factor)))
        for factor in (1, 16)
    )
    assert stressed < 0.2 * usual


def test_a_row_moves_only_a_little_and_an_empty_one_not_at_all():
    rows, inputs = normal(16, WIDTH), correlated(2000, 1)
    rows[0] = 0
    found = with_feedback(rows, Q4_K, samples(inputs, residual_error=100 * inputs[:, :16]))
    assert not found[0].any() and np.linalg.norm(found - rows) < 0.3 * np.linalg.norm(rows)


def test_an_expert_with_few_tokens_leans_on_its_layer():
    rows, unseen = normal(32, WIDTH), samples(correlated(500, 2))
    layer, own = correlated(4000, 1), samples(correlated(10, 3))
    plain = unseen.error(rows, ALL, plainly(rows, Q4_K, layer))
    alone, pooled = (
        unseen.error(rows, ALL, with_feedback(rows, Q4_K, own, pool))
        for pool in (None, PooledInputs.of(samples(layer)))
    )
    assert pooled < 0.6 * plain and alone < 1.1 * plain


def test_the_factor_and_the_solution_are_numpys():
    inputs, rows = normal(200, 48), normal(5, 48, seed=1)
    upper = cholesky.factor((hessian := inputs.T @ inputs).copy())
    np.testing.assert_allclose(upper, np.linalg.cholesky(hessian).T, atol=1e-4)
    np.testing.assert_allclose(cholesky.solve(upper, rows) @ hessian, rows, atol=1e-4)
    with pytest.raises(np.linalg.LinAlgError):
        cholesky.factor(-hessian)
