import pytest

from glmtool.convert import convert
from tests.support.hub import as_the_hub

QUANTS, SOURCE = "someone/tiny-GGUF", "someone/tiny-glm"
SHARDS = [f"Q8_0/tiny-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.fixture
def quants(checkpoint, tmp_path):
    """A repository as people publish them: several types, shards in a folder, and other files."""
    (folder := tmp_path / "quants" / "Q8_0").mkdir(parents=True)
    convert(checkpoint, folder / "tiny-Q8_0.gguf", outtype="q8_0", split_max_tensors=15)
    for other in ("tiny-BF16.gguf", "mmproj-Q8_0.gguf", "mtp-Q4_K_M.gguf", "config.json"):
        (folder.parent / other).write_text("unneeded")
    return folder.parent


@pytest.fixture
def hub(checkpoint, quants, tmp_path, monkeypatch):
    with as_the_hub(monkeypatch, tmp_path / "hf") as server:
        server.repositories |= {QUANTS: {"main": quants}, SOURCE: {"main": checkpoint}}
        yield server
