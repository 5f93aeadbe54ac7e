"""Models that each answer with one word, so that a test can tell whose weights replied."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from glmtool.chat import Chat

from . import dialects
from .conversations import QUESTION

WORDS = ("red", "green", "blue")


@pytest.fixture(scope="session")
def words(tmp_path_factory):
    """For each word, a checkpoint and its GGUF. After a question that ends in !, it never ends."""
    folder, then = tmp_path_factory.mktemp("words"), {"!¦<|assistant|>¦<think>": "z", "z": "z"}

    def make(word):
        reply, own = f"</think>¦{word}¦<|user|>", dialects.DIALECTS["own"]
        path = dialects.speaker(folder / word, own, reply, then, context=1 << 22)
        return SimpleNamespace(source=folder / word, path=path.rename(folder / f"{word}.gguf"))

    return {word: make(word) for word in WORDS}


def commit(hub, repo_id, revision="main", **types):
    """Move a branch to a new commit, in which each type's file is a copy of a model's GGUF."""
    branches = hub.repositories.setdefault(repo_id, {})
    folder = Path("commits", repo_id, str(len(branches))).absolute()
    folder.mkdir(parents=True)
    for kind, model in types.items():
        shutil.copy(model.path, folder / f"talk-{kind}.gguf")
    branches[revision] = branches[f"earlier-{len(branches)}"] = folder
    return folder


def word_of(model):
    with Chat(model, context=512, threads=1) as chat:
        return chat.reply([QUESTION]).content


def says(client, model):
    answer = client.chat.completions.create(model=model, messages=[QUESTION])
    return answer.choices[0].message.content
