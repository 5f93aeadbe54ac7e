"""/v1/embeddings, judged by transformers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from glmtool.chat import Chat, Hardware
from glmtool.engine.embedding import Embedder
from glmtool.engine.engine import NonFiniteError
from glmtool.release import edit
from glmtool.report import OptionError, UnsupportedError
from glmtool.server import serve
from tests.conftest import Recorder
from tests.support.clients import loaded, posted, served, status, until
from tests.support.embedding import POSITIONS, unit
from tests.support.words import says

TEXTS = ["hello world", "a", "x" * (POSITIONS - 2), *(f"text {c}" for c in "abcdefghij" * 4)]


@pytest.fixture(scope="module")
def client(bert, words):
    """The -c is an agent's, which is far more than the model has positions for."""
    with served([bert.path, words["red"].path], Recorder(), context=65536) as client:
        yield client


def vectors(client, input, model="bert", **options):
    answer = client.embeddings.create(model=model, input=input, **options)
    assert [each.index for each in answer.data] == list(range(len(answer.data)))
    return np.array([each.embedding for each in answer.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_each_vector_of_a_request_is_transformers_own(client, bert, options):
    expected = [unit(bert.states(text).mean(0)) for text in TEXTS]
    np.testing.assert_allclose(vectors(client, TEXTS, **options), expected, atol=2e-3)
    assert np.abs(expected[-1] - expected[-2]).max() > 0.01


def test_requests_share_a_batch_and_only_the_one_at_fault_fails(client, bert, monkeypatch):
    sizes, release, embed = [], threading.Event(), Embedder.embed

    def held(embedder, batch):
        sizes.append(len(batch))
        release.wait(60)
        if [2, 4, 3] in batch:
            raise NonFiniteError
        return embed(embedder, batch)

    monkeypatch.setattr(Embedder, "embed", held)
    with ThreadPoolExecutor(4) as clients:
        answers = [clients.submit(vectors, client, "a")]
        until(lambda: sizes)
        answers += [clients.submit(vectors, client, each) for each in (["b", "c"], "[", "d")]
        until(lambda: status(client)["models"][0]["waiting"] == 3)
        release.set()
    assert sizes[:2] == [1, 4] and isinstance(answers.pop(2).exception(), openai.APIStatusError)
    expected = [unit(bert.states(text).mean(0)) for text in "abcd"]
    np.testing.assert_allclose(np.vstack([each.result() for each in answers]), expected, atol=2e-3)
    with ThreadPoolExecutor(8) as clients:
        again = list(clients.map(lambda text: vectors(client, text)[0], "abcd" * 8))
    np.testing.assert_allclose(again, expected * 8, atol=2e-3)


def test_ids_dimensions_and_usage(client, bert):
    whole = bert.states("a b").mean(0)
    np.testing.assert_allclose(vectors(client, [2, 6, 7, 3]), [unit(whole)], atol=2e-3)
    np.testing.assert_allclose(vectors(client, "a b", dimensions=8), [unit(whole[:8])], atol=2e-3)
    # A token's spelling stays text, which is five pieces here.
    assert client.embeddings.create(model="bert", input="[SEP]").usage.prompt_tokens == 2 + 5


@pytest.mark.parametrize("length", [POSITIONS - 1, 5_000_000])
def test_an_input_that_is_too_long_is_cut_only_on_request(client, length):
    long = "x " * length
    with pytest.raises(openai.BadRequestError, match=r"input\[1\]") as refused:
        vectors(client, ["a", long])
    assert refused.value.code == "context_length_exceeded"
    cut = vectors(client, long, extra_body={"truncate": True})
    np.testing.assert_array_equal(cut, vectors(client, "x " * (POSITIONS - 2)))


@pytest.mark.parametrize(
    "options",
    [{"input": []}, {"input": [10**6]}, {"input": ["a"] * 2049}, {"input": "a", "dimensions": 33}],
    ids=["empty", "unknown id", "too many", "too wide"],
)
def test_a_bad_input_is_a_400(client, options):
    with pytest.raises(openai.BadRequestError):
        vectors(client, **options)


def test_a_model_of_the_other_kind_is_refused_and_not_loaded(client, bert):
    posted(client, "/models/unload", model="bert")
    for send in (lambda: says(client, "bert"), lambda: vectors(client, "a", "red")):
        with pytest.raises(openai.BadRequestError) as refused:
            send()
        assert (refused.value.code, loaded(client)) == ("wrong_model_type", set())
    with pytest.raises(UnsupportedError):
        Chat(bert.path)


def test_the_pooling_is_the_files_own_or_else_must_be_given(serving, bert):
    first = edit(bert.path, "cls.gguf", values={"bert.pooling_type": 2}).written[0]
    silent = edit(bert.path, "silent.gguf", remove=["bert.pooling_type"]).written[0]
    for client in (serving(first), serving(silent, pooling="cls")):
        np.testing.assert_allclose(vectors(client, "hi"), [unit(bert.states("hi")[0])], atol=2e-3)
    with pytest.raises(OptionError, match="--pooling"):
        serve(silent, port=0)
    with pytest.raises(UnsupportedError, match="reranker"):
        serve(edit(bert.path, "rank.gguf", values={"bert.pooling_type": 4}).written[0], port=0)


def test_a_causal_model_reads_a_long_input_in_several_batches(serving, family):
    import torch

    made, inputs = family("llama"), [[5, 6, 7], list(range(10, 60)), [8], [5, 6, 7]]
    client = serving(made.path, pooling="last", hardware=Hardware(ubatch_size=32))
    with torch.no_grad():
        states = (made.model.model(torch.tensor([ids])).last_hidden_state for ids in inputs)
        expected = [unit(each[0, -1].numpy()) for each in states]
    np.testing.assert_allclose(vectors(client, inputs), expected, atol=5e-3)


def test_tokenize_gives_the_ids_that_are_embedded(client):
    ids = lambda **body: posted(client, "/tokenize", model="bert", **body)["tokens"]  # noqa: E731
    assert (ids(content="a b"), ids(content="a b", add_special=True)) == ([6, 7], [2, 6, 7, 3])
    assert (ids(content="[SEP]"), len(ids(content="[SEP]", parse_special=False))) == ([3], 5)
    assert (len(ids(content="x " * 3 * POSITIONS)), ids(content="")) == (3 * POSITIONS, [])
    assert posted(client, "/detokenize", model="bert", tokens=[6, 7])["content"].strip() == "a b"
