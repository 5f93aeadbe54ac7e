"""Any history of pulls, removals, commits and kills, against a table of what each name means."""

import os
import shutil
from contextlib import ExitStack, chdir, contextmanager
from itertools import count
from pathlib import Path

import openai
import pytest
from huggingface_hub import _tree_cache
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from glmtool.convert.cache import ConversionCache
from glmtool.library.leftovers import leftovers
from glmtool.library.listing import library
from glmtool.library.pulling import pull_model
from glmtool.library.removing import find_removable, remove_model
from glmtool.library.resolve import fetch_gguf
from glmtool.report import Quiet
from tests.support.clients import served
from tests.support.hub import as_the_hub
from tests.support.words import WORDS, commit, says

CACHES = ("cache", "hf")
REMOTE = ["o/talk:Q8_0", "o/talk@v2:Q8_0", "p/talk:Q8_0"]
SOURCES = st.sampled_from([*REMOTE, "a/talk:F16", "b/talk:F16"])
A_WORD, A_NUMBER, A_KILL = st.sampled_from(WORDS), st.integers(0, 9), st.none() | st.integers(0, 5)


@contextmanager
def killed(step):
    """Leave the caches as they were just before the block's `step`th renaming or deletion."""
    steps = count()

    def counted(call):
        def run(*arguments, **options):
            if next(steps) == step:
                for name in filter(os.path.exists, CACHES):
                    shutil.copytree(name, f"killed/{name}", symlinks=True)
            return call(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink", "remove", "symlink"):
            patch.setattr(os, name, counted(getattr(os, name)))
        yield
    if Path("killed").exists():
        for name in CACHES:
            shutil.rmtree(name, ignore_errors=True)
        for kept in Path("killed").iterdir():
            kept.rename(kept.name)
        Path("killed").rmdir()
        _tree_cache._IN_MEMORY_TREE_CACHE.clear()


class History(RuleBasedStateMachine):
    def __init__(self, words, folder):
        super().__init__()
        self.words, self.stack, self.client = words, ExitStack(), None
        self.stack.enter_context(chdir(folder))
        patch = self.stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("GLMTOOL_CACHE", str(folder / "cache"))
        self.hub = self.stack.enter_context(as_the_hub(patch, folder / "hf"))
        self.upstream, self.names_of, self.meanings, self.removed = {}, {}, {}, set()
        for source, word in zip([*REMOTE, "a/talk:F16", "b/talk:F16"], WORDS * 2, strict=False):
            self.publish(source, word)

    def word_in(self, path):
        data = path.read_bytes()  # only its own word is a token
        (word,) = (
            word for word in WORDS if len(word).to_bytes(8, "little") + word.encode() in data
        )
        return word

    def found(self):
        return {str(m.name): self.word_in(m.path) for m in library() if m.path.exists()}

    @rule(source=SOURCES, word=A_WORD)
    def publish(self, source, word):
        where, _, revision = source.partition(":")[0].partition("@")
        if source in REMOTE:
            commit(self.hub, where, revision or "main", Q8_0=self.words[word])
        else:
            shutil.copytree(self.words[word].source, where, dirs_exist_ok=True)
        self.upstream[source] = word

    @rule(source=SOURCES, word=st.none() | A_WORD, kill=A_KILL)
    def pull(self, source, word, kill):
        if word:
            self.publish(source, word)
        with killed(kill):
            name = str(pull_model(source, ConversionCache(Quiet()), Quiet()).name)
        assert name == source or source not in REMOTE
        if self.names_of.get(source) in self.meanings:
            assert name == self.names_of[source]
        elif source not in REMOTE and kill is None:  # it takes no other folder's name
            assert name not in {self.names_of[s] for s in self.names_of.keys() - {source}} & {
                *self.meanings
            }
        found, new = self.found(), self.upstream[source]
        assert found.get(name) in ({new} if kill is None else {new, self.meanings.get(name)})
        if name in found:
            self.names_of = {s: n for s, n in self.names_of.items() if n != name} | {source: name}
        # What a name no longer means, or does not yet, is kept under a name with a hash.
        extra = {n: found[n] for n in found.keys() - self.meanings.keys() if n == name or "@" in n}
        self.meanings |= extra | ({name: found[name]} if name in found else {})
        self.meanings = {
            n: w for n, w in self.meanings.items() if n in found or not self.is_spare(n)
        }
        self.removed -= found.keys()

    def is_spare(self, name):
        """A conversion that a killed pull never named goes when the pull is repeated."""
        return "/" not in name and name not in self.names_of.values()

    @precondition(lambda self: self.meanings)
    @rule(number=A_NUMBER, kill=A_KILL)
    def rm(self, number, kill):
        name = self.pick(self.meanings, number)
        with killed(kill):
            remove_model(*find_removable([name], ()))
        if kill is None or name not in self.found():
            self.removed.add(name)
            del self.meanings[name]

    @precondition(lambda self: self.meanings)
    @rule(number=A_NUMBER)
    def ask(self, number):
        self.client = self.client or self.stack.enter_context(served([], Quiet(), context=256))
        name = self.pick(self.meanings, number)
        assert says(self.client, name) == self.meanings[name]

    @invariant()
    def each_name_means_what_it_should(self):
        assert self.found() == self.meanings
        assert {
            name: self.word_in(fetch_gguf(name, Quiet())) for name in self.meanings
        } == self.meanings
        if self.client:
            assert {model.id for model in self.client.models.list()} >= self.meanings.keys()
            for name in self.removed:
                with pytest.raises(openai.NotFoundError):
                    says(self.client, name)

    @staticmethod
    def pick(names, number):
        return sorted(names)[number % len(names)]

    def teardown(self):
        with self.stack:
            for model in library():
                remove_model(model)
            for leftover in leftovers():
                leftover.remove()
            files = (path for name in CACHES for path in Path(name).rglob("*") if path.is_file())
            assert not [path for path in files if path.stat().st_size > 5000]


@pytest.mark.parametrize("histories", [5, pytest.param(100, marks=pytest.mark.exhaustive)])
def test_each_name_keeps_its_meaning(words, tmp_path_factory, histories):
    run_state_machine_as_test(
        lambda: History(words, tmp_path_factory.mktemp("history")),
        settings=settings(
            max_examples=histories,
            stateful_step_count=20,
            phases=[Phase.generate],
        ),
    )
