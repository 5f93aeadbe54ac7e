from functools import cache
from types import SimpleNamespace

import pytest

from glmtool.convert import convert
from tests.support import reference, synthetic


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """family(case): a checkpoint that transformers saved, its model, and our F32 GGUF of it."""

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
