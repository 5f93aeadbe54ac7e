from functools import partial

import pytest

from glmtool.convert.write import stream


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks that end inside heads, experts and FP8 blocks, as they may in a large model."""
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 64 * 27)


@pytest.fixture
def train(tmp_path):
    from tests.support import reference

    return partial(reference.with_adapter, tmp_path)
