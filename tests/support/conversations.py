"""Ordinary conversations, as an OpenAI client sends them."""

import json
from copy import deepcopy

HEADERS = (
    *("<|assistant|>", "<|im_start|>assistant\n", "<|start|>assistant", "<|turn>model\n"),
    *("assistant<|end_of_role|>", "assistant<|end_header_id|>\n\n"),
)
"""How each family begins the assistant's turn."""


def tool_call(id, /, name="weather", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": function}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def with_parsed_arguments(messages):
    """transformers wants them as a mapping."""
    messages = deepcopy(messages)
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return messages


QUESTION = {"role": "user", "content": "Weather in 巴黎?"}
_SYSTEM = {"role": "system", "content": "Be brief."}
_ANSWER = {"role": "assistant", "content": 'It is "sunny" & 20 °C.\n\n    Enjoy!'}
_MORE = {"role": "user", "content": " And tomorrow? /nothink"}
_CALL = {"role": "assistant", "content": None, "tool_calls": [tool_call("1", city="巴黎", days=2)]}
_RESULT = result("1", '{"sky": "clear"}')

ORDINARY = [
    [QUESTION],
    [_SYSTEM, QUESTION, _ANSWER, _MORE],
    [QUESTION, _ANSWER | {"reasoning_content": "Let me see."}, _MORE],
    [QUESTION, _ANSWER | {"content": "<think>Let me see.</think>\nSunny."}, _MORE],
]
WITH_TOOLS = [
    [_SYSTEM, QUESTION],
    [QUESTION, _CALL, _RESULT],
    [QUESTION, _CALL | {"content": "One moment."}, _RESULT],
    [QUESTION, _CALL | {"reasoning_content": "I need the tool."}, _RESULT],
    [_SYSTEM, QUESTION, _CALL | {"reasoning_content": "I need the tool."}, _RESULT, _ANSWER, _MORE],
]
