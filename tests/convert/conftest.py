import pytest

from glmtool.convert import stream


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks that end inside heads, experts and FP8 blocks, as they may in a large model."""
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 64 * 27)
