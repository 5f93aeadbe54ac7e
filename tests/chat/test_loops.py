"""What is done about a loop, through llama.cpp."""

import json
from dataclasses import replace

import pytest

from glmtool.chat import CallAbandoned, CallStart, Sampling, Thinking, ToolCall
from tests.support.conversations import QUESTION
from tests.support.dialects import WEATHER

from .test_formats import GREEDY, ask

END = "<|user|>"  # the model ends wherever it is off its script
AGAIN = " I¦ say¦ it¦ again¦."
SENTENCE = AGAIN.replace("¦", "")
LONG = {"sampling": GREEDY, "max_tokens": 2000}
OPENING = "</think>¦<tool_call>¦weather¦<arg_key>¦city¦</arg_key>¦<arg_value>"
CALL = "<tool_call>¦weather¦<arg_key>¦city¦</arg_key>¦<arg_value>¦Rome¦</arg_value>¦</tool_call>"


@pytest.fixture
def looping(speaking):
    """looping(start) writes `start`, and then one sentence for ever."""
    return lambda start, then=None, **options: speaking(
        "own", END, {"<think>": f"{start}¦.", ".": AGAIN, **(then or {})}, **options
    )


def done(reply):
    return [(loop.place, loop.action) for loop in reply.loops]


@pytest.mark.parametrize("lookup", [False, True])
def test_an_unsent_answer_goes_back_and_its_tokens_are_remembered(looping, lookup):
    chat = looping("</think>¦Well", lookup=lookup)
    reply = chat.reply([QUESTION], **LONG)
    assert (done(reply)[0], reply.finish_reason) == (("answer", "went_back"), "stop")
    assert reply.content.startswith(f"Well.{SENTENCE}") and reply.content.count(SENTENCE) == 1
    history, kept = [QUESTION, reply.message, QUESTION], Thinking(preserve=True)
    used = reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert chat.reply(history, max_tokens=1, thinking=kept).usage.cached_tokens >= used


def test_a_streamed_answer_is_steered_and_is_the_models_own_until_then(looping):
    chat = looping("</think>¦Well")
    reply = ask(chat, **LONG)
    assert (done(reply)[0], reply.finish_reason) == (("answer", "steered"), "stop")
    unguarded = ask(chat, sampling=replace(GREEDY, loop_guard=False), max_tokens=600)
    assert (unguarded.loops, unguarded.usage.completion_tokens) == ((), 600)
    assert reply.content[:600] == unguarded.content[:600]


def test_a_seed_gives_the_same_escape(looping):
    chat, seeded = looping("</think>¦Well"), LONG | {"sampling": Sampling(seed=5)}
    first, second = (chat.reply([QUESTION], **seeded) for _ in range(2))
    assert first.loops and (first.content, first.loops) == (second.content, second.loops)


@pytest.fixture
def stubborn(monkeypatch):
    """The model then comes back to its loop, however it is steered."""
    monkeypatch.setattr("glmtool.chat.loops.guard.LoopGuard.biases", lambda _: {})


def test_a_thought_that_loops_again_is_closed(looping, stubborn):
    chat = looping("Hm", {"</think>": f"Sun¦ny¦{END}"})
    reply = ask(chat, thinking=Thinking(wrap_up="OK"), **LONG)
    assert done(reply) == [("thought", "steered"), ("thought", "closed")]
    assert (reply.content, reply.finish_reason) == ("Sunny", "stop")
    assert reply.reasoning_content.endswith("\nOK")


def test_an_answer_that_cannot_be_cured_is_stopped(looping, stubborn):
    chat = looping("</think>¦Well")
    for reply in (ask(chat, **LONG), chat.reply([QUESTION], **LONG)):
        assert (done(reply)[-1], reply.finish_reason) == (("answer", "stopped"), "length")
        assert reply.usage.completion_tokens < 600


def test_a_schema_holds_after_going_back(speaking):
    chat = speaking("own", "!", {"<think>": '</think>¦"¦Well¦.', ".": AGAIN, "!": '"'})
    reply = chat.reply([QUESTION], schema={"type": "string"}, **LONG)
    assert done(reply)[0] == ("answer", "went_back")
    assert reply.finish_reason == "stop" and json.loads(reply.content).startswith("Well.")


def test_a_looping_call_is_never_whole(looping):
    chat = looping(OPENING)
    *events, streamed = chat.stream([QUESTION], tools=[WEATHER], **LONG)
    assert (done(streamed), streamed.tool_calls) == ([("call", "stopped")], ())
    assert CallAbandoned(0) in events and streamed.finish_reason == "length"
    whole = chat.reply([QUESTION], tools=[WEATHER], **LONG)
    assert done(whole)[0] == ("call", "went_back")
    assert json.dumps(whole.message).count(SENTENCE) == 1


def calls_of(chat, streams):
    if not streams:
        reply = chat.reply([QUESTION], tools=[WEATHER], **LONG)
        return reply, reply.tool_calls
    *events, reply = chat.stream([QUESTION], tools=[WEATHER], **LONG)
    calls = tuple(event for event in events if isinstance(event, ToolCall))
    assert [each.id for each in events if isinstance(each, CallStart)] == [c.id for c in calls]
    assert calls == reply.tool_calls
    return reply, calls


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("is_stubborn", [False, True])
def test_a_call_that_is_made_for_ever_is_made_once(speaking, request, streams, is_stubborn):
    if is_stubborn:
        request.getfixturevalue("stubborn")
    chat = speaking("own", END, {"<think>": f"</think>¦{CALL}", "</tool_call>": CALL})
    reply, calls = calls_of(chat, streams)
    assert done(reply)[0] == ("call", "went_back")
    assert [call.arguments for call in calls] == ['{"city": "Rome"}']


def test_a_repeated_call_that_is_no_loop_is_delivered(speaking):
    chat = speaking("own", END, {"<think>": f"</think>¦{CALL}", "</tool_call>": CALL})
    *events, reply = chat.stream([QUESTION], tools=[WEATHER], sampling=GREEDY, max_tokens=29)
    assert not reply.loops and sum(isinstance(event, ToolCall) for event in events) == 3


@pytest.mark.parametrize("is_wanted", [False, True])
def test_a_limit_does_not_release_a_loop_of_calls(speaking, is_wanted):
    chat = speaking("own", END, {"<think>": f"</think>¦{CALL}", "</tool_call>": CALL})
    asked = {"role": "user", "content": "Call it 20 times."} if is_wanted else QUESTION
    *events, reply = chat.stream([asked], tools=[WEATHER], sampling=GREEDY, max_tokens=95)
    calls = [event for event in events if isinstance(event, ToolCall)]
    assert len(calls) == len(reply.tool_calls) == (10 if is_wanted else 1)
    assert done(reply) == ([] if is_wanted else [("call", "stopped")])
