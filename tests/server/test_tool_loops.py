"""The official client, as an agent uses it."""

import json
import time
from itertools import product

import pytest

from glmtool.chat.memory import ReplyMemory
from tests.support.cases import only_first, sampled
from tests.support.conversations import QUESTION, result
from tests.support.dialects import ARGUMENTS, CALLING, DIALECTS, NOW, WEATHER

SYSTEM = {"role": "system", "content": "Be brief."}
USUAL = {DIALECTS[name].format: name for name in CALLING}.values()  # one for each format


def complete(client, messages, streamed=False, **options):
    options = {"model": "any", "messages": messages, "temperature": 0, **options}
    if not streamed:
        return client.chat.completions.create(**options)
    with client.chat.completions.stream(
        stream_options={"include_usage": True}, **options
    ) as stream:
        return stream.until_done().current_completion_snapshot


def unused_tokens(client, name, turns):
    """For each turn but the first, how much of the turn before it was computed again."""
    history, usages = [SYSTEM, QUESTION], []
    for turn in range(turns):
        completion = complete(client, history, streamed=turn % 2, tools=[WEATHER, NOW])
        (choice,) = completion.choices
        (call,) = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        message = choice.message.model_dump()
        assert message.get("reasoning_content") == ("Hm so" if DIALECTS[name].thought else None)
        if turn % 3 == 2:
            message.pop("reasoning_content", None)
        history += [message, result(call.id, f"Day {turn}")]
        usages.append(completion.usage)
    cached = (usage.prompt_tokens_details.cached_tokens for usage in usages[1:])
    return [usage.total_tokens - reused for usage, reused in zip(usages, cached, strict=False)]


@pytest.mark.parametrize(
    ("name", "turns"),
    sampled(product(CALLING, [4, 20]), lambda name, turns: turns == 4 and name in USUAL),
)
def test_a_tool_turn_costs_only_its_new_tokens(speaking, name, turns):
    assert unused_tokens(speaking(name, DIALECTS[name].calling), name, turns) == [0] * (turns - 1)


@pytest.mark.parametrize(
    "name", only_first(1, ["own", "GLM-4-9B-0414", "GLM-4.5", "GLM-5.3", "gpt-oss"])
)
def test_without_splicing_it_would_not(speaking, name, monkeypatch):
    monkeypatch.setattr(ReplyMemory, "remember", lambda *_: None)
    assert all(unused_tokens(speaking(name, DIALECTS[name].calling), name, 3))


def logged(reporter, count):
    """A request's line is written after its answer."""
    for _ in range(500):
        if len(lines := [line for line in reporter.notices if line.startswith("/v1")]) >= count:
            return lines
        time.sleep(0.01)
    raise TimeoutError


@pytest.mark.parametrize("name", only_first(1, ["own", "gpt-oss", "Qwen3"]))
def test_the_log_names_the_message_where_the_prompt_diverged(speaking, reporter, name):
    client, history = speaking(name, DIALECTS[name].calling), [SYSTEM, QUESTION]
    for text in ("First", "Second", "Third"):
        message = complete(client, history, tools=[WEATHER]).choices[0].message
        history += [message.model_dump(), result(message.tool_calls[0].id, text)]
    changes = [(5, {"content": "Seconds"}), (4, {"reasoning_content": "No"}), (3, {"content": "x"})]
    changes += [(1, {"content": "Why?"}), (0, {"content": "Be long."})]
    for index, change in changes:
        edited = [m | change if n == index else m for n, m in enumerate(history)]
        complete(client, edited, tools=[WEATHER], max_tokens=1)
    complete(client, [QUESTION], tools=[NOW], max_tokens=1)
    lines = logged(reporter, 9)
    assert "reused), reply" in lines[2]
    for line, (index, _) in zip(lines[3:], changes, strict=False):
        assert f"diverged in messages[{index}] ({history[index]['role']})" in line
    assert "diverged in the tools" in lines[8]
