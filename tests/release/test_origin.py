"""A GGUF as the source: its licence, its parents and corrections to it."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from glmtool.release import edit, release
from glmtool.report import NeedsOptionError, OptionError
from tests.support import judges
from tests.support.files import write_json

from .conftest import SHORT


@pytest.mark.parametrize(
    ("folder", "is_taken"),
    [
        ("Downloads", False),
        ("my-model-GGUF", True),
        ("models--a--b/snapshots/c", True),
        ("models--a--b/snapshots/c/F16", True),
    ],
)
def test_a_licence_comes_only_from_the_models_own_folder(speaker, folder, is_taken):
    Path(folder).mkdir(parents=True)
    source = shutil.copy(speaker.path, Path(folder, "My-Model-F16.gguf"))
    Path(folder.removesuffix("/F16"), "LICENSE").write_text("Terms")
    release(source, "out", outtype="f16", **SHORT)
    assert Path("out/LICENSE").exists() == is_taken


def test_a_releases_licence_goes_with_its_gguf(finished):
    release(next(finished[0].glob("*F16.gguf")), "out", outtype="f16", **SHORT)
    assert Path("out/LICENSE").read_text() == "The model's terms"


@pytest.mark.parametrize(
    ("name", "finetune", "options", "expected"),
    [
        ("GLM-9B-Instruct", "Instruct", {}, ("zai/GLM-9B", "finetune")),
        ("GLM-9B", None, {}, ("zai/GLM-9B", "quantized")),
        ("Mine", None, {}, None),
        ("Mine", None, {"base_model_relation": "merge"}, ("zai/GLM-9B", "merge")),
        ("Mine", None, {"base_model": "me/Mine"}, ("me/Mine", "quantized")),
    ],
)
def test_the_relation_to_a_parent_is_right_or_asked_for(speaker, name, finetune, options, expected):
    values = {
        "general.name": name.replace("-", " "),
        "general.base_model.count": "u32:1",
        "general.base_model.0.repo_url": "https://huggingface.co/zai/GLM-9B",
        **({"general.finetune": finetune} if finetune else {}),
    }
    edit(speaker.path, source := Path(f"{name}-F16.gguf"), values=values)
    if expected is None:
        with pytest.raises(NeedsOptionError):
            release(source, "out", outtype="f16", **SHORT)
        return
    release(source, "out", outtype="f16", **SHORT, **options)
    card = ModelCard.load("out/README.md").data
    assert (card.base_model, card["base_model_relation"]) == expected


@pytest.mark.parametrize("relation", ["cousin", "finetune"])
def test_a_relation_must_be_the_hubs_and_needs_a_parent(speaker, relation):
    with pytest.raises(OptionError):
        release(speaker.path, "out", base_model_relation=relation)


def test_a_gguf_takes_corrections(speaker):
    write_json(Path("keys.json"), {"chatglm.context_length": 1024, "general.license": "mit"})
    corrections = {"metadata": "keys.json", "model_name": "New"}
    made = release(speaker.path, "out", outtype="q8_0", **corrections, **SHORT)
    for keys in map(judges.metadata, made.files):
        assert (keys["chatglm.context_length"], keys["general.name"]) == (1024, "New")
    assert ModelCard.load("out/README.md").data.license == "mit"
