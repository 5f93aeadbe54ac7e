"""Several texts at once, and a dataset's file on the Hub."""

import json
from pathlib import Path

import pytest

from glmtool.measure import text_coverage
from glmtool.measure.corpus import corpus_chunks
from glmtool.model.model_file import open_whole_model
from glmtool.options.measure import CorpusOptions
from glmtool.report import (
    HubError,
    InputError,
    LimitError,
    NotFoundError,
    OptionError,
    UnsupportedError,
)
from glmtool.storage.hub import dataset_file
from tests.support.hub import as_the_hub


@pytest.fixture
def letters(tiny):
    """Each letter is one token, so a chunk of 32 is known by its last."""

    def read(*names, **options):
        corpus = CorpusOptions(text=names, context=32, **options)
        return bytes(corpus_chunks(open_whole_model(tiny.path), corpus)[:, -1].tolist()).decode()

    return read


@pytest.mark.parametrize(
    ("lengths", "options", "expected"),
    [
        ({"a": 128, "b": 64}, {}, "ababaa"),
        ({"a": 3200, "b": 64, "c": 64}, {"chunks": 4}, "abca"),
        ({"a": 96, "b": 96}, {"chunks": 2, "from_chunk": 3}, "ba"),
        ({"a": 48, "b": 16, "c": 16, "e": 16}, {}, "aca"),
    ],
)
def test_files_take_turns_and_short_ones_are_joined(letters, lengths, options, expected):
    for letter, length in lengths.items():
        Path(letter).write_text(letter * length)
    assert letters(*lengths, **options) == expected


def test_a_file_that_is_named_twice_counts_once_and_an_empty_one_is_refused(letters):
    Path("a").write_text("a" * 64)
    Path("empty").touch()
    assert letters("a", Path("a").absolute()) == "aa"
    with pytest.raises(InputError, match="empty"):
        letters("a", "empty")


@pytest.mark.parametrize("chunks", [2, None])
def test_a_short_file_that_no_chunk_reaches_is_refused(letters, chunks):
    Path("a").write_text("a" * 128)
    Path("short").write_text("b" * 8)
    with pytest.raises(InputError, match="short would not be used"):
        letters("a", "short", chunks=chunks)


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    with as_the_hub(monkeypatch, tmp_path / "hf") as hub:
        folders = {"main": tmp_path / "main", "v1": tmp_path / "v1"}
        for letter, folder in zip("mv", folders.values(), strict=True):
            (folder / "data").mkdir(parents=True)
            (folder / "data/rows.jsonl").write_text(json.dumps({"text": letter * 20_000}))
        hub.repositories["datasets/me/texts"] = folders
        yield hub


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hf://datasets/me/texts/data/rows.jsonl", "mm"),
        ("hf://datasets/me/texts@v1/data/rows.jsonl", "vv"),
        ("https://huggingface.co/datasets/me/texts/blob/v1/data/rows.jsonl?download=true", "vv"),
    ],
)
def test_a_file_on_the_hub_is_downloaded_once(letters, datasets, name, expected):
    assert letters(name, chunks=2) == letters(name, chunks=2) == expected
    assert datasets.downloads == ["rows.jsonl"]


def test_a_dataset_gives_the_default_amount_and_works_offline(letters, datasets, monkeypatch):
    monkeypatch.setattr(text_coverage, "TOKENS_AN_EXPERT", 1)
    expected = letters(name := "hf://datasets/me/texts/data/rows.jsonl")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert letters(name) == expected == "m" * (20 * 512 // 32)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("hf://datasets/me/texts", OptionError),
        ("hf://me/texts/data/rows.jsonl", OptionError),
        ("hf://datasets/me/texts/train.parquet", UnsupportedError),
        ("hf://datasets/me/texts/absent.txt", NotFoundError),
        ("hf://datasets/me/texts@v2/data/rows.jsonl", HubError),
        ("hf://datasets/me/other/rows.jsonl", HubError),
        ("hf://datasets/me/texts/data/rows.jsonl", LimitError),
    ],
)
def test_what_cannot_be_used_is_not_downloaded(letters, datasets, monkeypatch, name, error):
    monkeypatch.setattr(dataset_file, "MAX_SMALL_FILE", 1000)
    with pytest.raises(error):
        letters(name)
    assert not datasets.downloads
