import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from glmtool.convert.write import stream
from glmtool.measure.sample_text import TEXT
from glmtool.release import release
from tests.support.hub import as_the_hub
from tests.support.upload_hub import TOKEN, UploadHub

SHORT = {"context": 64, "chunks": 2, "behaviour": False}
REPOSITORY = "me/model-GGUF"


def contents(folder):
    """Each file's bytes and each link's target, by its path in the folder."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_symlink() or path.is_file()
    }


def shown(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with as_the_hub(monkeypatch, tmp_path / "home", UploadHub) as hub:
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield hub


@pytest.fixture
def no_converting(monkeypatch):
    monkeypatch.setattr(stream, "encode_rows", lambda *_: pytest.fail("It began to convert."))


@pytest.fixture(scope="package")
def finished(speaker, tmp_path_factory):
    """A release of F16, Q8_0 and a calibrated Q5_1: its folder, and the options that made it."""
    folder = tmp_path_factory.mktemp("finished")
    source = shutil.copytree(speaker.source, folder / "model")
    (source / "LICENSE").write_text("The model's terms")
    (text := folder / "calibration.txt").write_text(TEXT)
    options = SHORT | {"source": source, "outtype": "q5_1", "repository": REPOSITORY}
    options |= {"calibrate": text, "calibration_chunks": 2, "ollama_template": True}
    release(folder=folder / "out", **options)
    return folder / "out", options


@pytest.fixture
def out(finished):
    """A copy of that release, in ./out."""
    return shutil.copytree(finished[0], Path("out"))


@pytest.fixture
def again(finished):
    """again(**changes) runs the command of that release in ./out."""
    return lambda **changes: release(**{"folder": "out", **finished[1], **changes})
