"""Products in BF16 are those in F32, to BF16's precision."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from glmtool.native import compute
from glmtool.native.rows import from_float32, to_float32

STORED_AS = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16, "Q4_0": np.uint8}


@pytest.mark.parametrize("name", STORED_AS)
@pytest.mark.parametrize("has_bf16", [False, True])
@pytest.mark.parametrize(("tokens", "height", "width"), [(1, 512, 256), (37, 301, 544)])
def test_a_product_is_numpys(monkeypatch, name, has_bf16, tokens, height, width):
    monkeypatch.setattr(compute, "has_fast_bf16", lambda: has_bf16)
    random, kind = np.random.default_rng(0), GGMLQuantizationType[name]
    inputs = random.standard_normal((width, tokens), np.float32).T
    stored = from_float32(random.standard_normal((height, width), np.float32), kind)
    weights = stored.view(STORED_AS[name]).reshape(height, -1)
    expected = inputs.astype(np.float64) @ to_float32(weights, kind).T
    error = np.abs(compute.multiply(inputs, weights, kind) - expected).max() / expected.std()
    assert 1e-4 < error < 2e-2 if has_bf16 and name != "F16" else error < 1e-4
