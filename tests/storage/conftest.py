import pytest

from tests.support import hub as stand_in

REPO = "someone/tiny-glm"


@pytest.fixture
def hub(checkpoint, tmp_path, monkeypatch):
    with stand_in.as_the_hub(monkeypatch, tmp_path / "hf") as server:
        server.repositories[REPO] = {"main": checkpoint}
        yield server
