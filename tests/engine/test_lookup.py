"""A reply is the same with lookup and without it, whatever is guessed."""

from itertools import count

import numpy as np
import pytest

from glmtool.chat import Chat, Sampling, Thinking
from glmtool.convert import convert
from glmtool.engine.drafts.lookup import Lookup, longest_match
from glmtool.engine.tokens import token_array
from tests.support import judges, portable
from tests.support.cases import covering
from tests.support.decoding import Benches

TEXT = np.random.default_rng(0).integers(0, 256, 300).tolist()


def test_the_longest_and_latest_match_is_found():
    random = np.random.default_rng(0)
    for _ in range(500):
        tokens = random.integers(0, random.integers(1, 4), random.integers(1, 30)).tolist()
        ends = ((size, end) for end in range(len(tokens)) for size in range(1, end + 1))
        matches = [(size, end) for size, end in ends if tokens[end - size : end] == tokens[-size:]]
        assert longest_match(token_array(tokens)) == max(matches, default=(0, 0))


def test_a_draft_grows_with_its_match_and_ends_before_a_stop_token():
    def draft(quoted, limit=15, stops=()):
        return Lookup(stops).draft(token_array([*range(100), *range(quoted)]), limit)

    assert [len(draft(quoted)) for quoted in (4, 5, 9, 60)] == [0, 3, 7, 15]
    assert draft(60, limit=2) == draft(60, stops={62}) == [60, 61]


def test_it_backs_off_when_drafts_miss_and_comes_back_for_a_real_quote():
    lookup, sequence, fresh, drafts = Lookup(()), token_array(), count(100), 0
    for _ in range(50):
        for token in (*range(8), next(fresh)):
            sequence.append(token)
            if draft := lookup.draft(sequence, 99):
                drafts += 1
                lookup.judge(len(draft), 0)
    assert drafts == 1
    for token in sequence[:12]:
        sequence.append(token)
    assert lookup.draft(sequence, 99)


@pytest.mark.parametrize(
    ("kind", "shape"), covering(portable.CACHES, [(1, 512), (3, 512), (3, 256)])
)
def test_right_and_wrong_guesses_leave_the_logits_as_they_were(monkeypatch, kind, shape):
    prompts, random = [TEXT[:70], TEXT[70:130], TEXT[130:180]], np.random.default_rng(0)
    with Benches(portable.shared(kind)) as bench:
        plain = [bench().run(prompt, max_tokens=60) for prompt in prompts]

        def mostly_right(_, sequence, limit):
            truth = next(each.sequence for each in plain if each.sequence[:9] == sequence[:9])
            guesses = truth[len(sequence) :][: min(limit, 9)]
            return [token if random.random() < 0.8 else 300 for token in guesses]

        monkeypatch.setattr(Lookup, "draft", mostly_right)
        shared = bench(4, *shape, lookup=True)
        drafted = [shared.start(prompt, max_tokens=60) for prompt in prompts]
        shared.finish()
        for expected, found in zip(plain, drafted, strict=True):
            assert found.tokens == expected.tokens
            assert found.drafted_tokens > 20
            assert (
                judges.error(np.array(found.logits), np.array(expected.logits))
                < portable.cache_tolerance()
            )
        assert shared.run(drafted[-1].sequence).tokens == bench().run(plain[-1].sequence).tokens


def test_a_seed_gives_the_same_reply(checkpoint, monkeypatch):
    path, messages = convert(checkpoint).files[0].path, [{"role": "user", "content": "Hello"}]
    options = {"sampling": Sampling(seed=3, top_k=2, repeat_penalty=1.2), "max_tokens": 30}
    with Chat(path, lookup=False, threads=1, gpu_layers=0) as chat:
        plain = chat.reply(messages, **options)
        truth = chat._last.generation.sequence
    monkeypatch.setattr(
        Lookup, "draft", lambda _, so_far, limit: [*truth[len(so_far) :][:limit][:9]]
    )
    with Chat(path, threads=1, gpu_layers=0) as chat:
        drafted = chat.reply(messages, **options)
    assert drafted.content == plain.content
    assert drafted.usage.drafted_tokens > 20


@pytest.mark.parametrize(
    ("options", "context"),
    [
        ({"max_tokens": 41}, 512),
        ({}, 100),
        ({"stop": "jabcdefghijabcdefghijabcd"}, 512),
        ({"schema": {"type": "string", "maxLength": 35}, "max_tokens": 60}, 512),
        ({"thinking": Thinking(enabled=True, budget=37), "max_tokens": 60}, 512),
    ],
)
def test_limits_grammars_and_budgets_hold_inside_a_draft(script, options, context):
    letters = "abcdefghij"
    opening = '"' if "schema" in options else "<think>" if "thinking" in options else ""
    path, replies = script({(): (*opening, *letters * 2)}), []
    for lookup in (False, True):
        with Chat(path, context=context, threads=1, lookup=lookup, format="glm-4.7") as chat:
            question = [{"role": "user", "content": letters * 3 + "?"}]
            replies.append(chat.reply(question, sampling=Sampling(temperature=0), **options))
    plain, drafted = replies
    assert (drafted.message, drafted.finish_reason) == (plain.message, plain.finish_reason)
    assert drafted.usage.completion_tokens == plain.usage.completion_tokens
    assert drafted.usage.reasoning_tokens == (37 if "thinking" in options else 0)
    assert (plain.usage.drafted_tokens, drafted.usage.drafted_tokens > 10) == (0, True)
