"""Fixtures that the tests of several packages share. Each model is made once for the whole run."""

from functools import cache
from types import SimpleNamespace

import pytest

from glmtool.convert import convert
from glmtool.engine import disk, loading
from glmtool.engine.main_memory import plan_main_memory

from . import scripted, synthetic


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """family(case): a checkpoint that transformers saved, its model, and our F32 GGUF of it."""
    from . import reference  # scripts/gpu-check runs without torch

    @cache
    def make(case):
        folder = tmp_path_factory.mktemp("family")
        model = reference.saved(folder / "source", case)
        path = convert(folder / "source", folder / "right.gguf", outtype="f32").files[0].path
        return SimpleNamespace(source=folder / "source", model=model, path=path)

    return make


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    source = synthetic.checkpoint(folder / "tiny-glm")
    return SimpleNamespace(source=source, path=convert(source, folder / "right.gguf").files[0].path)


@pytest.fixture(scope="session")
def speaker(tmp_path_factory):
    """A checkpoint that answers "Paris" and stops, with no matrix of zeros, and its GGUF."""
    folder = tmp_path_factory.mktemp("speaker")
    source = scripted.speaking(folder / "speaker", ["Paris"])
    return SimpleNamespace(source=source, path=convert(source, folder / "f16.gguf").files[0].path)


@pytest.fixture(scope="session")
def seer(tmp_path_factory):
    """seer(case): a random model that sees, as transformers' model, its GGUF and its projector."""
    pytest.importorskip("torch")  # scripts/gpu-check runs without it
    from . import seeing

    @cache
    def make(case):
        folder = tmp_path_factory.mktemp("seer")
        model, done = seeing.converted(folder, case)
        paths = {"path": done.files[0].path, "projector": done.projector.path}
        return SimpleNamespace(source=folder / "source", model=model, **paths)

    return make


@pytest.fixture
def take_memory(monkeypatch):
    """Once this is called, a model lacks a byte, and half of its experts can be cached."""

    def plan(model, share, contexts, _, hardware):
        needed = share.weights + model.working_memory(contexts[0], share.layers)
        monkeypatch.setattr(disk, "cache_budget", lambda held: int(share.experts.sum() / 2))
        return plan_main_memory(model, share, contexts, needed - 1, hardware)

    return lambda: monkeypatch.setattr(loading, "plan_main_memory", plan)
