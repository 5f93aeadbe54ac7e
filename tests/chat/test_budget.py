import pytest

from glmtool.chat import Thinking
from glmtool.markup.templates.template import TemplateError
from tests.support.dialects import ARGUMENTS, DIALECTS, ONE_OF_EACH, WEATHER, by_syntax, calls_of

from .test_formats import ask

OWN = DIALECTS["own"]
ANSWER = "Sun¦ny¦<|user|>"
# What the model must have been made to write, at its end, before the script gives an answer.
CLOSED = {
    "harmony": "l¦<|message|>",
    "gemma-4": "\n¦<channel|>",
    "qwen3": "\n¦</think>¦\n\n",
    "qwen3.5": "\n¦</think>¦\n\n",
    "nemotron-3": "\n¦</think>¦\n",
    "glm-4": "/¦think¦>\n",
    **dict.fromkeys(["glm-z1", "olmo-3-think"], "n¦k¦>¦\n"),
}


@pytest.mark.parametrize("name", by_syntax(n for n in ONE_OF_EACH if DIALECTS[n].thought))
def test_an_endless_thought_is_closed_in_the_formats_own_way(speaking, name):
    dialect = DIALECTS[name]
    opening = dialect.thought.partition("Hm")[0]
    closed = CLOSED.get(dialect.format, "</think>")
    in_prompt = {"qwen3.5": "\n\n¦</think>¦\n\n", "nemotron-3": "<think>¦</think>"}
    cues = [closed, in_prompt.get(dialect.format, closed)]
    then = dict.fromkeys(cues, f"Sun¦ny¦{dialect.tokens[1]}")
    chat = speaking(name, f"{opening}z", {"z": "z", **then})
    for budget in (12, 0):
        thinking = Thinking(enabled=True, budget=budget, wrap_up="OK")
        reply = ask(chat, thinking=thinking)
        assert (reply.content, reply.finish_reason) == ("Sunny", "stop")
        assert reply.usage.reasoning_tokens == budget
        assert reply.reasoning_content.replace("z", "") == ("\nOK" if budget else "")


def test_a_thought_that_closes_in_time_gets_nothing(speaking):
    reply = ask(speaking("own", OWN.answering), thinking=Thinking(budget=6, wrap_up="OK"))
    assert (reply.reasoning_content, reply.usage.completion_tokens) == ("Hm so", 5)


def test_a_plain_marker_that_has_begun_is_only_finished(speaking):
    chat = speaking("own plain", "Hm¦.</¦z", {CLOSED["glm-z1"]: ANSWER})
    reply = ask(chat, thinking=Thinking(budget=2))
    assert (reply.reasoning_content, reply.content) == ("Hm.", "Sunny")


def test_a_character_is_finished_first(speaking):
    chat = speaking("own", "a¦‹f0›¦‹9f›¦‹99›¦‹82›¦z", {"z": "z", "</think>": ANSWER})
    reply = ask(chat, thinking=Thinking(budget=2))
    assert (reply.reasoning_content, reply.content) == ("a🙂", "Sunny")
    assert reply.usage.reasoning_tokens == 2


def test_a_call_is_untouched(speaking):
    chat = speaking("own", OWN.calling.replace("</think>¦", ""))
    reply = ask(chat, tools=[WEATHER], thinking=Thinking(budget=3))
    assert (calls_of(reply), reply.usage.reasoning_tokens) == ([("weather", ARGUMENTS)], 2)


def test_the_budget_covers_every_thought_of_the_turn(speaking):
    chat = speaking("own", "a¦b¦</think>¦c¦<think>¦z", {"z": "z", "z¦</think>": ANSWER})
    reply = ask(chat, thinking=Thinking(budget=5))
    assert (reply.reasoning_content, reply.content) == ("ab\nzzz", "cSunny")


def test_a_spent_budget_allows_no_second_thought(speaking):
    chat = speaking("own", "z", {"</think>": "<think>"})
    reply = ask(chat, thinking=Thinking(budget=2), max_tokens=4)
    assert reply.content
    assert reply.reasoning_content == "zz"


def test_harmony_may_still_call_a_tool(speaking):
    dialect = DIALECTS["gpt-oss"]
    then = {"z": "z", "t¦a¦n¦t": f"{dialect.call}¦<|call|>", "x¦<|end|>¦<|start|>": "?"}
    chat = speaking("gpt-oss", "?", then | {"?": "<|channel|>¦analysis¦<|message|>¦z"})
    assert calls_of(ask(chat, tools=[WEATHER], thinking=Thinking(budget=0)))


def test_the_switch_the_effort_and_other_arguments_reach_the_template(speaking):
    template = "{{ enable_thinking }}{{ reasoning_effort }}{{ clear_thinking }}{{ other }}"
    template += "{{ raise_exception([enable_thinking, reasoning_effort, clear_thinking, other]) }}"
    chat = speaking("own", "x", template=template)
    for thinking, expected in [
        (Thinking(), "Undefined, Undefined, Undefined"),
        (Thinking(enabled=True, effort="low", preserve=True), "True, 'low', False"),
        (Thinking(effort="none"), "False, Undefined, Undefined"),
        (Thinking(budget=0), "False, Undefined, Undefined"),
    ]:
        with pytest.raises(TemplateError) as raised:
            ask(chat, thinking=thinking, template_arguments={"other": 7})
        assert f"{expected}, 7" in raised.value.reason
