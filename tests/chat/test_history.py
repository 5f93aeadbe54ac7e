"""A reply that comes back stands in the prompt as the model wrote it."""

import json
from copy import deepcopy

import pytest

from glmtool.chat import Thinking, memory
from tests.support.cases import sampled
from tests.support.conversations import QUESTION, result
from tests.support.dialects import DIALECTS, NOW, ONE_OF_EACH, WEATHER

from .test_formats import ask

OWN = DIALECTS["own"]
IN_MORE_TOKENS = OWN.calling.replace("Par¦is", "P¦a¦r¦is")
MORE = {"role": "user", "content": "More"}


def reuses(later, earlier):
    whole = earlier.usage.prompt_tokens + earlier.usage.completion_tokens
    return later.usage.cached_tokens == whole


def with_arguments(message, text):
    message = deepcopy(message)
    message["tool_calls"][0]["function"]["arguments"] = text
    return message


def without(message, key):
    return {name: value for name, value in message.items() if name != key}


@pytest.mark.parametrize(
    ("echo", "is_spliced"),
    [
        (lambda m: m, True),
        (lambda m: with_arguments(m, '{\n "days":2, "city":"P\\u0061ris"}'), True),
        (lambda m: with_arguments(m, {"days": 2, "city": "Paris"}), True),
        (lambda m: with_arguments(m, '{"days": 2.0, "city": "Paris"}'), True),
        (lambda m: without(m, "reasoning_content") | {"content": ""}, True),
        (lambda m: m | {"tool_calls": [without(m["tool_calls"][0], "id")], "refusal": None}, True),
        (lambda m: with_arguments(m, json.dumps({"city": "Paris", "days": 3})), False),
        (lambda m: m | {"reasoning_content": "Edited"}, False),
        (lambda m: m | {"content": "Edited"}, False),
    ],
)
def test_an_echo_is_spliced_and_an_edit_is_not(speaking, echo, is_spliced):
    chat = speaking("own", OWN.calling)
    first = ask(chat, tools=[WEATHER])
    history = [QUESTION, echo(first.message), result(first.tool_calls[0].id, "Clear")]
    second = ask(chat, history, tools=[WEATHER])
    assert reuses(second, first) == is_spliced
    assert second.usage.cached_tokens >= first.usage.prompt_tokens - 1


def test_a_reply_from_another_conversation_is_not_spliced(speaking):
    chat, fresh = speaking("own", IN_MORE_TOKENS), speaking("own", IN_MORE_TOKENS)
    rest = [ask(chat, tools=[WEATHER]).message, result("1", "Clear")]
    for question, extra_tokens in ((QUESTION, 2), (MORE, 0)):
        here, there = (ask(each, [question, *rest], tools=[WEATHER]) for each in (chat, fresh))
        assert here.usage.prompt_tokens - there.usage.prompt_tokens == extra_tokens


def test_a_turn_with_text_keeps_its_separator(speaking):
    chat = speaking("own", OWN.calling.replace("</think>", "</think>¦Wait¦\n\n"))
    first = ask(chat, tools=[WEATHER])
    assert first.content == "Wait"
    assert reuses(ask(chat, [QUESTION, first.message, result("1", "")], tools=[WEATHER]), first)


@pytest.mark.parametrize("name", sampled(ONE_OF_EACH, {"own", "GLM-4.5", "gpt-oss"}.__contains__))
@pytest.mark.parametrize("preserve", [False, True])
def test_old_thoughts_follow_the_template_unless_they_are_preserved(speaking, name, preserve):
    chat, thinking = (
        speaking(name, DIALECTS[name].answering),
        Thinking(enabled=True, preserve=preserve),
    )
    history, replies = [QUESTION], []
    for _ in range(3):
        replies.append(ask(chat, history, thinking=thinking))
        history += [replies[-1].message, MORE]
    is_dropped = bool(DIALECTS[name].thought) and not preserve
    assert [reuses(replies[n + 1], replies[n]) for n in (0, 1)] == [not is_dropped] * 2
    if is_dropped:
        fresh = ask(speaking(name, DIALECTS[name].answering), history[:-2], thinking=thinking)
        assert fresh.usage.prompt_tokens == replies[-1].usage.prompt_tokens


def test_a_reply_that_a_stop_string_cut_is_not_spliced(speaking):
    chat = speaking("own", "</think>¦Sun¦ny¦<|user|>")
    first = ask(chat, stop="nn")
    second = ask(chat, [QUESTION, first.message, MORE])
    assert second.usage.cached_tokens < first.usage.prompt_tokens


def test_where_roles_are_plain_text_no_message_is_swallowed(speaking):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}<sop>"
    chat, fresh = (speaking("own", "Sun¦ny¦<|user|>", template=f"<sop>{template}") for _ in "ab")
    history = [QUESTION, ask(chat).message, MORE]
    assert ask(chat, history).usage.prompt_tokens == ask(fresh, history).usage.prompt_tokens


def test_the_memory_is_bounded(speaking, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", 4000)
    chat = speaking("own", IN_MORE_TOKENS)
    first = ask(chat, tools=[WEATHER])
    history = [QUESTION, first.message, result("1", "")]
    spliced = ask(chat, history, tools=[WEATHER]).usage.prompt_tokens
    for other in "abcd":
        ask(chat, [{"role": "user", "content": other}], tools=[WEATHER])
    assert ask(chat, history, tools=[WEATHER]).usage.prompt_tokens < spliced


def test_two_calls_in_a_template_that_takes_one_keep_both_results(speaking):
    harmony = DIALECTS["gpt-oss"]
    second = "<|end|>¦<|start|>¦assistant to=functions.now¦<|message|>¦{}¦<|call|>"
    chat = speaking("gpt-oss", harmony.calling.replace("<|call|>", second))
    first = ask(chat, tools=[WEATHER, NOW])
    one, two = (call.id for call in first.tool_calls)
    short, long = (
        ask(
            chat,
            [QUESTION, first.message, result(one, text), result(two, "")],
            tools=[WEATHER, NOW],
        )
        for text in ("x", "x" * 50)
    )
    assert long.usage.prompt_tokens - short.usage.prompt_tokens == 49
