import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from glmtool.library.resolve import fetch_gguf, find_gguf, open_gguf_or_source, open_source
from glmtool.report import NotFoundError, OptionError

from .conftest import QUANTS, SHARDS, SOURCE

SHARD_NAMES = [Path(shard).name for shard in SHARDS]


def test_every_spelling_gives_the_same_model(hub, quants, reporter):
    for name in (
        *(QUANTS, f"{QUANTS}:q8_0", f"hf.co/{QUANTS}:Q8_0"),
        *(f"hf://{QUANTS}", f"hf://models/{QUANTS}", f"hf://{QUANTS}/Q8_0"),
        f"hf://{QUANTS}/Q8_0/tiny-Q8_0.gguf",
        f"https://huggingface.co/{QUANTS}/tree/main/Q8_0",
        f"https://huggingface.co/{QUANTS}/blob/main/config.json",
        f"https://huggingface.co/{QUANTS}/resolve/main/{SHARDS[1]}?download=true",
    ):
        assert find_gguf(name, None, reporter).name in SHARD_NAMES
        path = fetch_gguf(name, reporter)
        assert path.read_bytes() == (quants / SHARDS[0]).read_bytes()
        assert open_gguf_or_source(name, None, reporter) == path
    assert hub.downloads == SHARD_NAMES


def test_a_notice_says_when_a_model_was_chosen(hub, reporter):
    find_gguf(f"{QUANTS}:Q8_0", None, reporter)
    find_gguf(f"hf://{QUANTS}/Q8_0", None, reporter)
    assert not reporter.notices
    find_gguf(QUANTS, None, reporter)
    assert "has 2 models. Using Q8_0/tiny-Q8_0." in reporter.notices[0]


def test_a_projector_opens_when_it_is_named_in_full(hub, reporter):
    assert find_gguf(f"hf://{QUANTS}/mmproj-Q8_0.gguf", None, reporter).name == "mmproj-Q8_0.gguf"


def test_a_checkpoint_wins_over_a_gguf_beside_it(hub, checkpoint, reporter):
    (checkpoint / "tiny-F16.gguf").write_text("a GGUF")
    for name in (SOURCE, f"hf://models/{SOURCE}", f"hf.co/{SOURCE}/blob/main/model.safetensors"):
        assert open_gguf_or_source(name, None, reporter).repo_id == SOURCE
    assert open_gguf_or_source(f"{SOURCE}:F16", None, reporter).read_text() == "a GGUF"


@pytest.mark.parametrize(
    ("opener", "name", "error", "cause"),
    [
        (find_gguf, SOURCE, NotFoundError, f"convert {SOURCE}"),
        (find_gguf, f"hf.co/{QUANTS}/blob/main/BF16.gguf", NotFoundError, "BF16.gguf"),
        (open_source, f"{QUANTS}:Q8_0", OptionError, ":Q8_0"),
        (open_source, f"hf://{SOURCE}/folder", NotFoundError, "folder"),
    ],
)
def test_a_name_of_the_wrong_thing(hub, reporter, opener, name, error, cause):
    with pytest.raises(error, match=cause):
        opener(name, None, reporter)


def test_nothing_is_downloaded_if_a_shard_is_missing(hub, quants, reporter):
    (quants / SHARDS[1]).unlink()
    with pytest.raises(NotFoundError):
        fetch_gguf(QUANTS, reporter)
    assert not hub.downloads


def test_a_download_is_still_found_offline_after_an_unrelated_commit(
    hub, quants, reporter, tmp_path, monkeypatch
):
    fetch_gguf(QUANTS, reporter)
    hub.repositories[QUANTS]["main"] = shutil.copytree(quants, tmp_path / "newer")
    (tmp_path / "newer" / "README.md").write_text("News")
    find_gguf(QUANTS, None, reporter)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_gguf(QUANTS, reporter).read_bytes() == (quants / SHARDS[0]).read_bytes()
