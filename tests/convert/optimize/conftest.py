import pytest

from glmtool.convert.optimize.search import refining, sensitivity
from glmtool.measure.sample_text import TEXT

WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}


@pytest.fixture(autouse=True)
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)


@pytest.fixture
def short_search(monkeypatch):
    """One probe and no tuning trials, for a test that does not judge the mix."""
    monkeypatch.setattr(sensitivity, "first_groups", lambda names: [tuple(names)])
    monkeypatch.setattr(sensitivity, "ROUNDS", 0)
    monkeypatch.setattr(refining, "_tuned", lambda costs, *_: costs)
