import hashlib
import math
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from glmtool.convert import cache, cached_conversion, convert
from glmtool.library import conversions
from glmtool.library.conversions import OUTPUT_VERSION
from glmtool.report import (
    NoRoomError,
)
from glmtool.storage.source import Folder
from tests.support import judges, synthetic
from tests.support.files import bfloat16, edit_json, write_json, write_safetensors, write_shards
from tests.support.hub import as_the_hub

REPO = "someone/tiny-glm"
NESTED = "weights/all.safetensors"


@pytest.fixture
def commit(checkpoint, tmp_path, monkeypatch):
    """Serves the checkpoint. Each call makes a new commit, and returns its folder to be changed."""
    (checkpoint / "README.md").write_text("A model")
    with as_the_hub(monkeypatch, tmp_path / "hf") as hub:
        branches = hub.repositories[REPO] = {"main": checkpoint}

        def make():
            branches["main"] = shutil.copytree(branches["main"], Path(f"{branches['main']}+"))
            return branches["main"]

        yield make


def nest_weights(folder):
    (folder / "weights").mkdir()
    (folder / "model.safetensors").rename(folder / NESTED)
    weight_map = dict.fromkeys(synthetic.random_tensors(), NESTED)
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})


def test_a_commit_to_files_that_are_not_read_converts_nothing(
    commit, checkpoint, reporter, monkeypatch
):
    nest_weights(checkpoint)
    first = cached_conversion(REPO, reporter=reporter)
    folder = commit()
    for file in ("README.md", "pytorch_model.bin", "weights/notes.json"):
        (folder / file).write_text("Something new")
    assert cached_conversion(f"hf.co/{REPO}/tree/main", reporter=reporter) == first
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert cached_conversion(REPO, reporter=reporter) == first
    assert len(reporter.notices) == 1 and first.is_file()


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_change_to_any_file_that_is_read_converts_again(commit, checkpoint, is_remote):
    nest_weights(checkpoint)
    doubled = {name: 2 * tensor for name, tensor in synthetic.random_tensors().items()}

    def add_template(folder):
        (folder / "additional_chat_templates").mkdir()
        shutil.copy(folder / "chat_template.jinja", folder / "additional_chat_templates/rag.jinja")

    name = REPO if is_remote else checkpoint
    paths = [cached_conversion(name)]
    for change in (
        lambda folder: edit_json(folder / "config.json", rope_theta=5.0),
        lambda folder: write_json(folder / "generation_config.json", {"top_k": 7}),
        lambda folder: write_safetensors(folder / NESTED, doubled),
        add_template,
    ):
        change(commit() if is_remote else checkpoint)
        paths.append(cached_conversion(name))
    assert len(set(paths)) == 5 and [path for path in paths if path.exists()] == paths[-1:]
    assert (judges.tensors(paths[-1])["output.weight"].data == doubled["lm_head.weight"]).all()


def test_the_key_covers_every_file_that_a_conversion_looks_for(checkpoint, monkeypatch):
    (checkpoint / "chat_template.jinja").unlink()  # so that every other place is searched
    asked, has = set(), Folder.has
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "has", lambda self, file: asked.add(file) or has(self, file))
        cached_conversion(checkpoint)
    asked -= {*cache.MODEL_FILES, *cache.ADAPTER_FILES}
    for file in asked:
        (checkpoint / file).touch()
    assert "processor_config.json" in asked and asked <= set(cache._inputs(Folder(checkpoint)))


def test_a_new_output_version_replaces_only_this_models_files(checkpoint, tmp_path, monkeypatch):
    other = cached_conversion(synthetic.checkpoint(tmp_path / "other"))
    first = cached_conversion(checkpoint)
    first.with_name("0123456789ab.gguf").touch()  # the first release wrote no version in the name
    monkeypatch.setattr(conversions, "OUTPUT_VERSION", OUTPUT_VERSION + 1)
    second = cached_conversion(checkpoint)
    assert second != first and set(tmp_path.glob("cache/**/*.gguf")) == {second, other}


def test_shards_of_equal_size_each_need_room(commit, checkpoint, monkeypatch):
    tensors = synthetic.random_tensors()
    weight_map = {
        name: f"{(layer := re.search(r'[01]', name)) and layer[0]}.safetensors" for name in tensors
    }
    (checkpoint / "model.safetensors").unlink()
    write_shards(checkpoint, weight_map, tensors.get)
    sizes = {path.name: path.stat().st_size for path in checkpoint.glob("*.safetensors")}
    assert sizes["0.safetensors"] == sizes["1.safetensors"]
    hf_hub_download(REPO, "0.safetensors")
    needed = (
        convert(REPO, dry_run=True).files[0].size + sum(sizes.values()) - sizes["0.safetensors"]
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with pytest.raises(NoRoomError, match=f"HF_HOME.*{needed:,}"):
        convert(REPO)


RECORDED = (
    2,
    {"f32": "4ae3cf04ea575407", "bf16": "877dcafcff5f62f9", "original": "5dbaf94cc33d86f3"},
)


def counted_tensors(config):
    """Small multiples of 1/128, which every float type holds exactly on every machine."""
    return {
        name: ((np.arange(math.prod(shape)) * 7 + n) % 251 / 128 - 1).reshape(shape).astype("f4")
        for n, (name, shape) in enumerate(synthetic.shapes(config).items())
    }


def test_the_output_version_is_raised_when_the_output_changes(tmp_path):
    tensors, glm4 = counted_tensors(synthetic.SMALL), {"model_type": "glm4"}
    halves = {name: bfloat16(t) for name, t in counted_tensors(synthetic.SMALL | glm4).items()}
    fused = synthetic.in_original_layout(tensors)
    folders = [
        synthetic.checkpoint(tmp_path / "f32", tensors),
        synthetic.checkpoint(tmp_path / "bf16", halves, architectures=["Glm4ForCausalLM"], **glm4),
        synthetic.checkpoint(tmp_path / "original", fused),
    ]
    write_json(folders[-1] / "config.json", synthetic.original_config(synthetic.SMALL))
    digests = {
        folder.name: hashlib.sha256(cached_conversion(folder).read_bytes()).hexdigest()[:16]
        for folder in folders
    }
    assert (OUTPUT_VERSION, digests) == RECORDED, (
        "If the converter's output has changed, raise OUTPUT_VERSION in library/conversions.py, or "
        f"users will keep their old files. Then set RECORDED to that number and {digests}."
    )
