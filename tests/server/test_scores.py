"""logprobs, logit_bias, n and llama-server's routes. transformers judges the scores."""

import numpy as np
import openai
import pytest
from scipy.special import log_softmax

from glmtool.chat import Hardware
from tests.conftest import Recorder
from tests.support import reference, tiny_vocab
from tests.support.clients import posted, served
from tests.support.conversations import QUESTION

from .test_tool_loops import complete

HI = {"role": "user", "content": "Hi"}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # /v1/completions

PROMPTS = [list(range(40, 240)), [7, 8, 9]]


@pytest.fixture(scope="module")
def random_model(family):
    """A client, and a function that gives transformers' log-probabilities after each id."""
    case = family("glm4")
    options = {"context": 1024, "hardware": Hardware(cache_type_k="f32", cache_type_v="f32")}
    with served(case.path, Recorder(), **options) as client:
        yield client, lambda ids: log_softmax(reference.logits(case.model, ids), axis=-1)


def test_an_echoed_prompt_is_scored_as_by_transformers(random_model):
    client, judge = random_model
    for _ in range(2):  # the cache holds no logits, so it must not shorten the second
        asked = {"prompt": PROMPTS, "echo": True, "logprobs": 2, "max_tokens": 0}
        completion = client.completions.create(model="any", **asked)
        for ids, choice in zip(PROMPTS, completion.choices, strict=True):
            expected, scores = judge(ids)[:-1], choice.logprobs
            assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
            own = expected[np.arange(len(ids) - 1), ids[1:]]
            np.testing.assert_allclose(scores.token_logprobs[1:], own, atol=1e-2)
            best = [max(table.values()) for table in scores.top_logprobs[1:]]
            np.testing.assert_allclose(best, expected.max(axis=1), atol=1e-2)
        assert completion.usage.prompt_tokens == sum(map(len, PROMPTS))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_replys_scores_are_the_models_own(random_model, prompts, streamed):
    client, judge = random_model
    word = tiny_vocab.ids("Paris")[0]
    options = {"logprobs": True, "top_logprobs": 3, "logit_bias": {word: 100}, "max_tokens": 3}
    (choice,) = complete(client, [HI], streamed, **options).choices
    expected = judge([*prompts[-1], word, word])[-3:]
    assert choice.message.content == "Paris" * 3
    for score, row in zip(choice.logprobs.content, expected, strict=True):
        assert (score.token, bytes(score.bytes)) == ("Paris", b"Paris")
        found = [score.logprob, *(other.logprob for other in score.top_logprobs)]
        np.testing.assert_allclose(found, [row[word], *np.sort(row)[:-4:-1]], atol=1e-2)


@pytest.mark.parametrize("streamed", [False, True])
def test_several_choices_are_those_of_consecutive_seeds(random_model, streamed):
    client, _ = random_model
    options = {"temperature": 5, "max_tokens": 4}
    together = complete(client, [HI], streamed, n=6, seed=1, **options)
    alone = [complete(client, [HI], seed=seed, **options) for seed in range(1, 7)]
    texts = [choice.message.content for choice in together.choices]
    assert texts == [each.choices[0].message.content for each in alone]
    assert len(set(texts)) > 1
    assert together.usage.prompt_tokens == alone[0].usage.prompt_tokens
    assert together.usage.completion_tokens == sum(each.usage.completion_tokens for each in alone)


def test_an_echoed_text_and_its_offsets(serving, script):
    client = serving(script({("Hello",): ("\n", "123", "<|endoftext|>")}))
    asked = {"model": "any", "prompt": "é Hello", "echo": True, "logprobs": 0, "temperature": 0}
    (choice,) = client.completions.create(**asked).choices
    assert choice.text == "é Hello\n123"
    offsets = dict(zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True))
    assert (offsets["\n"], offsets["123"]) == (7, 8)
    chunks = [chunk.choices[0] for chunk in client.completions.create(stream=True, **asked)]
    assert "".join(chunk.text for chunk in chunks) == choice.text
    assert [t for chunk in chunks for t in chunk.logprobs.tokens] == choice.logprobs.tokens


def test_a_banned_token_never_comes(serving, script):
    client = serving(script({("Hello",): ("123", "<|endoftext|>")}))
    token = tiny_vocab.ids("123")[0]
    for bias in ({token: -100}, [[token, False]], [["123", False]]):
        asked = {"prompt": "Hello", "temperature": 0, "extra_body": {"logit_bias": bias}}
        assert "123" not in client.completions.create(model="any", **asked).choices[0].text


def test_tokenize_and_detokenize(serving, script):
    client = serving(script({(): ("<|user|>",)}))
    text, ids = "<|user|>Hello", tiny_vocab.ids("<|user|>", "Hello")
    assert posted(client, "/tokenize", content=text) == {"tokens": ids}
    assert posted(client, "/detokenize", tokens=ids) == {"content": text}
    prefixed = posted(client, "/tokenize", content=text, add_special=True)["tokens"]
    assert prefixed == tiny_vocab.ids("[gMASK]", "<sop>") + ids
    as_text = posted(client, "/tokenize", content=text, parse_special=False)["tokens"]
    assert ids[0] not in as_text
    assert posted(client, "/detokenize", tokens=as_text) == {"content": text}
    pieces = posted(client, "/tokenize", content="Hello\x80", with_pieces=True)["tokens"]
    assert [each["piece"] for each in pieces] == ["Hello", [0xC2], [0x80]]
    with pytest.raises(openai.BadRequestError):
        posted(client, "/detokenize", tokens=[99999])


def test_the_applied_template_is_the_prompt_and_the_timings_add_up(shared, spelled):
    asked = {"model": "any", "messages": [QUESTION], "temperature": 0}
    *_, last_chunk = shared.chat.completions.create(stream=True, **asked)
    whole = shared.chat.completions.create(**asked)
    for timings in (last_chunk.timings, whole.timings):
        assert timings["cache_n"] + timings["prompt_n"] == whole.usage.prompt_tokens
        assert timings["predicted_n"] == whole.usage.completion_tokens
        assert timings["prompt_ms"] > 0 and timings["predicted_per_second"] > 0
    used = spelled[-1]
    assert posted(shared, "/apply-template", messages=[QUESTION]) == {"prompt": used}
