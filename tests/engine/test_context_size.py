import pytest

from glmtool.chat import Chat
from glmtool.engine import context_size

GB = 10**9


@pytest.mark.parametrize(
    ("trained", "shares", "free", "expected"),
    [
        (8192, {"CPU": 1}, {"CPU": 100 * GB}, 8192),
        (1 << 20, {"CPU": 1}, {"CPU": 100 * GB}, 32768),
        (1 << 20, {"CPU": 1}, {"CPU": 2 * GB}, 9984),
        (1 << 20, {"CPU": 0.5, "CUDA0": 0.5}, {"CPU": 100 * GB, "CUDA0": GB}, 9984),
        (1 << 20, {"CPU": 1}, {"CPU": -GB}, 2048),
    ],
)
def test_the_default_context_fits(trained, shares, free, expected):
    assert context_size.fitting_context(trained, 100_000, shares, free) == expected


def test_a_model_of_a_million_tokens(script, monkeypatch):
    path = script({("a",): ("b",)}, context=1 << 20)
    with Chat(path) as chat:
        assert chat.context_size == 32768
    monkeypatch.setattr(context_size, "available_memory", lambda: 20_000_000)
    with Chat(path, gpu_layers=0) as chat:
        assert chat.context_size == 4608
