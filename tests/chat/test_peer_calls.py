"""Tool loops on a trained model whose template describes tools and renders no calls."""

import json

import pytest
import transformers
from huggingface_hub import snapshot_download

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert

pytestmark = pytest.mark.peer

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def tool(name, description, key, meaning):
    properties = {key: {"type": "string", "description": meaning}}
    parameters = {"type": "object", "properties": properties, "required": [key]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Get the current weather in a city.", "city", "The city's name."),
    tool("get_stock_price", "Get the current price of a stock.", "ticker", "The ticker symbol."),
    tool("read_file", "Read a text file.", "path", "The file's path."),
]
OPTIONS = {"tools": TOOLS, "sampling": Sampling(temperature=0), "max_tokens": 64}
# A question, the tool and the value that it calls for, a result, and a word of that for the answer.
CASES = [
    ("What is the weather in Paris?", "get_weather", "Paris", '{"temperature": 17}', "17"),
    ("Is it cold in Oslo right now?", "get_weather", "Oslo", '{"temperature": -23}', "23"),
    ("What is the price of IBM stock?", "get_stock_price", "IBM", '{"price": 231.45}', "231.45"),
    ("How much is one share of NVDA?", "get_stock_price", "NVDA", "187.62 USD", "187.62"),
    ("What does the file notes.txt say?", "read_file", "notes.txt", "Meet on Friday.", "Friday"),
    ("Read config.ini and tell me the port.", "read_file", "config.ini", "port = 8471", "8471"),
]


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    path = tmp_path_factory.mktemp("granite") / "q4_k_m.gguf"
    convert(snapshot_download(GRANITE), path, outtype="q4_k_m")
    with Chat(path, context=2048) as chat:
        yield chat
    path.unlink()


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(GRANITE)


def answer_after_a_clean_call(granite, tokenizer, question, name, value, outcome):
    history = [{"role": "user", "content": question}]
    first = granite.reply(history, **OPTIONS)
    own_prompt = tokenizer.apply_chat_template(history, tools=TOOLS, add_generation_prompt=True)
    assert first.usage.prompt_tokens == len(own_prompt["input_ids"])
    (call,) = first.tool_calls
    assert (call.name, *json.loads(call.arguments).values()) == (name, value)
    assert (first.content, first.finish_reason) == ("", "tool_calls")

    history += [first.message, {"role": "tool", "tool_call_id": call.id, "content": outcome}]
    second = granite.reply(history, **OPTIONS)
    # The first reply's stop token was never decoded.
    written = first.usage.prompt_tokens + first.usage.completion_tokens - 1
    assert second.usage.cached_tokens >= written
    return second.content


def test_every_call_is_clean_and_the_results_are_used(granite, tokenizer):
    answers = [(word, answer_after_a_clean_call(granite, tokenizer, *c)) for *c, word in CASES]
    # So small a model overlooks a terse result now and then, and its prompt holds today's date.
    assert sum(word in answer for word, answer in answers) >= 4, answers
