import pytest

from tests.support import hub as stand_in

REPO = "someone/tiny-glm"


@pytest.fixture
def hub(checkpoint, tmp_path, monkeypatch):
    with stand_in.serving() as server:
        server.repositories[REPO] = {"main": checkpoint}
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        yield server
