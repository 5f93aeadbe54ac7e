from contextlib import ExitStack

import pytest

from glmtool.engine.tokenizer import Tokenizer
from tests.conftest import Recorder
from tests.support import dialects
from tests.support.clients import served


@pytest.fixture
def serving(reporter):
    """serving(path) is the official client, pointed at a server on loopback."""
    with ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(served(path, reporter, **options))


@pytest.fixture
def speaking(serving, tmp_path):
    def start(name, reply, then=None, **options):
        dialect = dialects.DIALECTS[name]
        path = dialects.speaker(tmp_path / "speaker", dialect, reply, then, context=1 << 20)
        return serving(path, **{"context": 8192, **options})

    return start


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """For tests that leave a server as it is. It thinks "Hm so" and says "Sunny".

    If the user ends with ?, it says "Wait" and calls weather. After ! that call has a long value,
    and after $ it calls box__edit.
    """
    own = dialects.DIALECTS["own"]
    long_call = (
        own.calling.replace("city", "place")
        .replace("Par¦is", "x" * 300)
        .replace("Hm¦ so", "Long¦ one")
    )
    then = {
        "</think>": "Sun¦ny¦<|user|>",
        "?¦<|assistant|>¦<think>": own.calling.replace("</think>", "</think>¦Wait"),
        "!¦<|assistant|>¦<think>": long_call,
        "$¦<|assistant|>¦<think>": "Aha¦</think>¦<tool_call>¦box__¦edit¦<arg_key>¦input¦</arg_key>"
        '¦<arg_value>¦a "b"\n¦c¦</arg_value>¦</tool_call>¦<|observation|>',
    }
    path = dialects.speaker(tmp_path_factory.mktemp("shared"), own, own.answering, then)
    with served(path, Recorder(), context=4096, api_key="secret", alias="glm") as client:
        yield client


def _recording_prompts(monkeypatch, describe):
    seen, encode = [], Tokenizer.encode_prompt

    def recording(tokenizer, *arguments):
        ids = encode(tokenizer, *arguments)
        seen.append(describe(tokenizer, ids))
        return ids

    monkeypatch.setattr(Tokenizer, "encode_prompt", recording)
    return seen


@pytest.fixture
def prompts(monkeypatch):
    """The ids of each prompt so far."""
    return _recording_prompts(monkeypatch, lambda _, ids: list(ids))


@pytest.fixture
def spelled(monkeypatch):
    """The text of each prompt so far."""
    return _recording_prompts(monkeypatch, Tokenizer.spell)
