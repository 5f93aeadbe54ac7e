"""Publishers' tokenizers, configs and templates. They are not ours to commit."""

import gzip
import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("GLMTOOL_REAL_MODELS") or ROOT.parent / "shared" / "models")
ABSENT = "the publishers' files are absent: set GLMTOOL_REAL_MODELS (see CONTRIBUTING.md)"

GLM4_STOPS = {151329, 151336, 151338}


def read(name):
    """Skips the test if the folder is absent. A file that is missing from it is a failure."""
    if not FOLDER.is_dir():
        pytest.skip(ABSENT)
    zipped = FOLDER / f"{name}.gz"
    return gzip.decompress(zipped.read_bytes()) if zipped.exists() else (FOLDER / name).read_bytes()


def text(name):
    return read(name).decode()


def document(name):
    return json.loads(read(name))


def copy(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / Path(name).name).write_bytes(read(name))
    return folder


def glm4_ranks(folder):
    return copy(folder, "glm-4-9b-chat/tokenizer.model", "glm-4-9b-chat/tokenizer_config.json")


def glm4_json(folder):
    copy(folder, "GLM-4-9B-0414/tokenizer.json")
    config = document("glm-4-9b-chat/tokenizer_config.json")
    del config["auto_map"]
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
