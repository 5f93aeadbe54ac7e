import pytest

from glmtool.chat import Chat
from glmtool.engine import main_memory
from glmtool.engine.context_size import default_contexts, roomy_context
from tests.support.footprints import GB, made_up


@pytest.mark.parametrize(
    ("trained", "layers", "free", "expected"),
    [
        (8192, slice(None), 100 * GB, 8192),
        (500, slice(None), 100 * GB, 500),
        (1 << 20, slice(None), 100 * GB, 32768),
        (1 << 20, slice(None), 2 * GB, 9984),
        (1 << 20, slice(1), GB, 9984),
        (1 << 20, slice(None), -GB, 2048),
        (1 << 20, slice(0), -GB, 32768),
    ],
)
def test_the_default_context_fits(trained, layers, free, expected):
    model = made_up([(GB, 0, 50_000)] * 2)
    assert roomy_context(model, default_contexts(trained), free, layers) == expected


def test_a_model_of_a_million_tokens(script, monkeypatch):
    path = script({("a",): ("b",)}, context=1 << 20)
    with Chat(path) as chat:
        assert chat.context_size == 32768
    monkeypatch.setattr(main_memory, "available_memory", lambda: 20_000_000)
    with Chat(path, gpu_layers=0) as chat:
        assert 2048 < chat.context_size < 16384
