"""A reply that the client has begun."""

import json

import pytest

from tests.support.clients import message
from tests.support.dialects import DIALECTS, by_syntax

from .test_tool_loops import complete

HI = {"role": "user", "content": "Hi"}
THEN = {"S¦u¦n": "ny¦{stop}", "H¦m": " so¦{closing}¦Sunny¦{stop}"}


def continuing(speaking, name):
    dialect = DIALECTS[name]
    closing = (dialect.thought.partition(" so¦")[2] + "¦" + dialect.answer).partition("Sun")[0]
    fields = {"stop": dialect.tokens[1], "closing": closing}
    return speaking(name, "No", {cue: text.format(**fields) for cue, text in THEN.items()})


def continued(client, last, streamed=False, **fields):
    fields = {"continue_final_message": True, "add_generation_prompt": False, **fields}
    history = [HI, {"role": "assistant", **last}]
    reply = (
        complete(client, history, streamed, max_tokens=300, extra_body=fields).choices[0].message
    )
    return getattr(reply, "reasoning_content", None), reply.content


@pytest.mark.parametrize(
    "name", by_syntax(["own", "own plain", "GLM-4.5", "GLM-5.3", "gpt-oss", "Qwen3"])
)
def test_an_answer_or_a_thought_goes_on(speaking, name):
    client = continuing(speaking, name)
    for streamed in (False, True):
        assert continued(client, {"content": "Sun"}, streamed) == (None, "ny")
        assert continued(client, {"reasoning_content": "Hm"}, streamed) == (" so", "Sunny")


def test_an_open_thought_in_the_content(speaking):
    assert continued(continuing(speaking, "own"), {"content": "<think>Hm"}) == (" so", "Sunny")


def test_in_messages_a_last_message_of_the_assistants_goes_on(speaking):
    client = continuing(speaking, "own")
    thought = {"type": "thinking", "thinking": "Hm", "signature": ""}
    for streamed in (False, True):
        (block,) = message(client, [HI, {"role": "assistant", "content": "Sun"}], streamed).content
        assert block.text == "ny"
        blocks = message(
            client, [HI, {"role": "assistant", "content": [thought]}], streamed
        ).content
        assert (blocks[0].thinking, blocks[1].text) == (" so", "Sunny")


def test_a_schema_counts_what_is_already_written(speaking):
    schema = {"const": {"sky": "clear"}}
    _, rest = continued(continuing(speaking, "own"), {"content": '{"sky":'}, json_schema=schema)
    assert json.loads('{"sky":' + rest) == {"sky": "clear"}
