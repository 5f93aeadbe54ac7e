"""A library as version 1 left it: pulled.json with only the choices, and files with no receipts."""

import hashlib
import json
import shutil

import pytest
from huggingface_hub import hf_hub_download

from glmtool.convert import convert
from glmtool.library.listing import library
from glmtool.report import DamagedError
from tests.support.words import commit, word_of


@pytest.fixture
def released(hub, words, tmp_path):
    def converted(name, folder, place, file):
        digest = hashlib.sha256(place.encode()).hexdigest()[:12]
        convert(name, tmp_path / "cache" / "models" / f"{folder}-{digest}" / file)

    commit(hub, "o/g", Q8_0=words["red"], Q4_K_M=words["green"])
    for kind in ("Q8_0", "Q4_K_M"):
        hf_hub_download("o/g", f"talk-{kind}.gguf")
    hub.repositories["o/c"] = {"main": words["blue"].source}
    converted("o/c", "c", "o/c@None", "v1-0123456789ab-F16.gguf")
    mine = shutil.copytree(words["green"].source, tmp_path / "mine")
    converted(mine, "mine", str(mine), "v1-ba9876543210.gguf")
    record = {"version": 1, "chosen": {"o/g": "o/g:Q8_0", "o/c": "o/c:F16"}}
    (path := tmp_path / "cache" / "pulled.json").write_text(json.dumps(record, indent=2) + "\n")
    return path


def test_every_name_and_choice_keeps_its_meaning(released, hub):
    hub.repositories.clear()
    meanings = {"mine:F16": "green", "o/c:F16": "blue", "o/g:Q4_K_M": "green", "o/g:Q8_0": "red"}
    for _ in range(2):  # as it was, and then as version 2
        assert [str(model.name) for model in library()] == list(meanings)
        assert (word_of("o/g"), word_of("o/c")) == ("red", "blue")
        assert {name: word_of(name) for name in meanings} == meanings
    assert json.loads(released.read_text())["version"] == 2


def test_an_outdated_conversion_is_named_or_renewed(released, glmtool):
    assert glmtool("list").stdout.count("outdated") == 2
    assert "glmtool pull o/c:F16" in glmtool("chat", "o/c", "-p", "Hi", "-c", 512).stderr
    assert glmtool("pull", "o/c:F16").stdout == "o/c:F16\n"
    assert glmtool("chat", "./mine", "-p", "Hi", "-c", 512).stdout == "green\n"
    assert "outdated" not in glmtool("list").stdout and len(library()) == 4


@pytest.mark.parametrize("text", ["mine", '{"version": 3, "chosen": {}}', '{"version": 2}'])
def test_a_record_that_cannot_be_read_is_neither_guessed_at_nor_replaced(released, text):
    released.write_text(text)
    with pytest.raises(DamagedError):
        word_of("o/g")
    assert released.read_text() == text
