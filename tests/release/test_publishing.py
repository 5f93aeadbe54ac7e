"""From a repository on a stand-in for the Hub, and back to it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from glmtool.release import release
from glmtool.report import (
    HubError,
)
from tests.support import judges
from tests.support.upload_hub import TOKEN

OPTIONS = {"outtype": "q8_0,q4_k_m,q4_0", "context": 64, "chunks": 2, "repository": "me/model-GGUF"}
OPTIONS |= {"use_imatrix": False}
CARD = """---
license: other
license_name: glm
language: [zh, no]
tags: [code, safetensors]
base_model: a/b
---
"""


@pytest.fixture
def hub(hub, tmp_path, speaker):
    source = shutil.copytree(speaker.source, tmp_path / "source")
    (source / "README.md").write_text(CARD)
    (source / "LICENSE.txt").write_bytes(b"Terms \xa9\r\n")
    hub.repositories["zai/model"] = {"main": source}
    return hub


def test_the_card_and_the_files_say_where_they_are_from(hub, glmtool):
    made = release("zai/model", "out", **OPTIONS)
    card = ModelCard.load("out/README.md")
    assert card.data.to_dict() == {
        "base_model": "zai/model",
        "base_model_relation": "quantized",
        "license": "other",
        "license_name": "glm",
        "language": ["zh", "no"],
        "pipeline_tag": "text-generation",
        "tags": ["gguf", "glmtool", "code"],
    }
    assert Path("out/LICENSE.txt").read_bytes() == b"Terms \xa9\r\n" and not hub.targets
    keys = judges.metadata(made.files[-1])
    assert keys["general.base_model.0.repo_url"].endswith("/zai/model")
    assert (keys["general.base_model.count"], keys["general.quantized_by"]) == (1, "me")
    assert "take **Q4_K_M**" in card.text and "ollama run hf.co/me/model-GGUF:Q4_K_M" in card.text

    hub.repositories["me/model-GGUF"] = {"main": Path("out").absolute()}
    command = shlex.split(re.search(r"^glmtool (.*)", card.text, re.MULTILINE)[1])
    assert glmtool(*command, "--temp", 0, stdin="Hello").stdout == "Paris\n"


def test_an_upload_needs_a_token_first_and_goes_on_after_a_failure(hub, monkeypatch):
    for token, named in (("", "me/model-GGUF"), ("hf_other", "401")):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(HubError, match=named):
            release("zai/model", "out", upload=True, **OPTIONS)
    assert not Path("out").exists()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.room = 2
    with pytest.raises(HubError):
        release("zai/model", "out", upload=True, **OPTIONS)
    assert len(hub.blobs) == 2 and not hub.targets["me/model-GGUF"].files
    hub.room = 2
    assert release("zai/model", "out", upload=True, **OPTIONS).url == f"{hub.url}/me/model-GGUF"
    assert hub.targets["me/model-GGUF"].files == {
        path.name: path.read_bytes() for path in Path("out").glob("[!.]*")
    }
