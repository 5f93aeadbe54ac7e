import json

import openai
import pytest

from glmtool.chat import Sampling, Thinking
from glmtool.convert import convert
from tests.support import tiny_vocab
from tests.support.clients import HTTP
from tests.support.conversations import QUESTION, result
from tests.support.dialects import DIALECTS, NOW, WEATHER

from .test_tool_loops import complete

OWN = DIALECTS["own"]
both_ways = pytest.mark.parametrize("streamed", [False, True])


def answer(client, streamed=False, **fields):
    completion = complete(client, [QUESTION], streamed, extra_body=fields)
    message = completion.choices[0].message
    return getattr(message, "reasoning_content", None), message.content


@both_ways
@pytest.mark.parametrize("stop", ["<|user|>", "<|observation|>", "<|endoftext|>"])
def test_every_stop_id_is_a_stop_and_is_not_counted(speaking, streamed, stop):
    client = speaking("own", f"Hm¦ so¦</think>¦Sun¦ny¦{stop}")
    completion = complete(client, [QUESTION], streamed)
    (choice,), usage = completion.choices, completion.usage
    assert (choice.message.content, choice.finish_reason) == ("Sunny", "stop")
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (5, 2)


def test_the_fields_that_shape_a_reply(speaking):
    client = speaking("own", OWN.answering, {"</think>": "Sun¦ny¦<|user|>"})
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    for fields, expected in [
        ({"user": "u", "store": False, "n": 1, "logprobs": False, "logit_bias": {}}, "Hm so|Sunny"),
        ({"max_tokens": 1}, "Hm|"),
        ({"max_tokens": 1, "max_completion_tokens": 4}, "Hm so|Sun"),
        ({"max_tokens": -1, "seed": 2**63 - 1, "top_k": -1}, "Hm so|Sunny"),
        ({"stop": ["so", "nn"]}, "Hm so|Su"),
        ({"reasoning_effort": "none"}, "|Sunny"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "|Sunny"),
        ({"thinking": {"type": "disabled"}}, "|Sunny"),
        ({"thinking_budget_tokens": 1}, "Hm|Sunny"),
        ({"reasoning_budget_tokens": 1}, "Hm|Sunny"),
        ({"response_format": schema}, "Hm so|7"),
    ]:
        for streamed in (False, True):
            thought, content = answer(client, streamed, **fields)
            assert f"{thought or ''}|{content.strip()}" == expected, fields
    assert (
        answer(client, response_format={"type": "json_object"}, max_tokens=12)[1].strip()[0] == "{"
    )
    named = {"type": "function", "function": {"name": "now"}}
    completion = complete(client, [QUESTION], tools=[WEATHER, NOW], tool_choice=named)
    assert [call.function.name for call in completion.choices[0].message.tool_calls] == ["now"]


def test_the_servers_defaults_yield_to_a_request(speaking, serving, checkpoint):
    then = {"<|assistant|>¦</think>": "Sun¦ny¦<|user|>"}
    client = speaking("own", OWN.answering, then, thinking=Thinking(enabled=False))
    assert answer(client)[0] is None
    assert answer(client, chat_template_kwargs={"enable_thinking": True})[0] == "Hm so"
    client = serving(convert(checkpoint).files[0].path, sampling=Sampling(top_k=1))
    texts = [answer(client, max_tokens=20, temperature=1, seed=s, top_k=k) for s, k in
             [(1, None), (2, None), (1, 0), (1, 0), (2, 0)]]  # fmt: skip
    assert texts[0] == texts[1] != texts[2] == texts[3] != texts[4]


@both_ways
def test_a_call_that_is_cut_off_is_never_a_whole_one(speaking, streamed):
    client = speaking("own", OWN.calling.replace("Par¦is", "x" * 300))
    choice = complete(client, [QUESTION], streamed, tools=[WEATHER], max_tokens=11).choices[0]
    assert choice.finish_reason == "length"
    assert len(choice.message.tool_calls or ()) == streamed
    for call in choice.message.tool_calls or ():
        with pytest.raises(json.JSONDecodeError):
            json.loads(call.function.arguments)
        history = [QUESTION, choice.message.model_dump(), result(call.id, "That is not JSON.")]
        assert complete(client, history, tools=[WEATHER], max_tokens=1).choices


def test_histories_as_clients_send_them(speaking):
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": ""}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": "Ann"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        result("1", [{"type": "text", "text": "Noon"}]),
    ]
    assert complete(speaking("own", OWN.answering), messages).choices[0].message.content == "Sunny"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_begin_with_glms_prefix(serving, script):
    cue = ("[gMASK]", "<sop>", "Hello")
    path = script({cue: ("\n", "123", "<|endoftext|>")})
    client = serving(path)
    for prompt in ("Hello", ["Hello"], tiny_vocab.ids(*cue)):
        completion = client.completions.create(model="any", prompt=prompt)
        assert (completion.choices[0].text, completion.usage.prompt_tokens) == ("\n123", 3)
    chunks = client.completions.create(model="any", prompt="Hello", stream=True, stop="23")
    pairs = [(chunk.choices[0].text, chunk.choices[0].finish_reason) for chunk in chunks]
    assert pairs == [("\n", None), ("1", None), ("", "stop")]
    raw = serving(path, parse_special=True).completions.create(model="", prompt="".join(cue))
    assert raw.usage.prompt_tokens == 3
    for prompt in ([99999], [-1], [], ["a", []], [1, "a"]):
        with pytest.raises(openai.BadRequestError):
            client.completions.create(model="any", prompt=prompt)


def test_models_and_health(speaking):
    client = speaking("own", "x", alias="org/name")
    assert [model.id for model in client.models.list()] == ["org/name"]
    assert client.models.retrieve("other/name").id == "org/name"
    assert HTTP.get(client.base_url.join("/health")).status_code == 200


CHAIN = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(3000)} | {"3000": {}}
BROKEN_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}


def test_the_clients_fault_is_a_400_that_names_it(speaking):
    client = speaking("own", OWN.answering, context=256)
    for fields, named in [
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "cannot see"),
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 10**400}, "top_k"),
        ({"max_tokens": -2}, "-2"),
        ({"n": 129}, "128"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs.*20"),
        ({"logit_bias": {"1": 101}}, "logit_bias.*101"),
        ({"logit_bias": {"99999": 5}}, r"\bid\b"),
        ({"continue_final_message": True}, "assistant"),
        ({"add_generation_prompt": False}, "continue_final_message"),
        ({"grammar": "root ::= x"}, "grammar"),
        ({"response_format": {"type": "xml"}}, "response_format.*xml"),
        ({"json_schema": {"not": {}, "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"$ref": "#/$defs/0", "$defs": CHAIN}}, r"\$ref.*1,000"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [{"type": "custom"}]}, "custom"),
    ]:
        with pytest.raises(openai.BadRequestError, match=named) as raised:
            answer(client, streamed=True, **fields)
        assert raised.value.type == "invalid_request_error"
    with pytest.raises(openai.BadRequestError):
        answer(client, json_schema={"$ref": "#"})
    for size in (300, 5_000_000):
        with pytest.raises(openai.BadRequestError) as raised:
            complete(client, [{"role": "user", "content": "x" * size}], streamed=True)
        assert raised.value.code == "context_length_exceeded"
    for body in (b"", b"[]", b"\xff", b"{", b"[" * 100_000, b'{"temperature": NaN}'):
        response = HTTP.post(client.base_url.join("chat/completions"), content=body)
        assert (response.status_code, "JSON" in response.json()["error"]["message"]) == (400, True)
    assert answer(client) == ("Hm so", "Sunny")


def test_the_api_key(speaking):
    client = speaking("own", OWN.answering, api_key="secret")
    assert answer(client)[1] == "Sunny"
    with pytest.raises(openai.AuthenticationError):
        answer(client.with_options(api_key="wrong"))
    assert HTTP.get(client.base_url.join("models")).status_code == 401
    assert HTTP.get(client.base_url.join("/health")).status_code == 200


@pytest.mark.parametrize("origins", [[], ["https://page.example"]])
def test_no_cors_unless_asked(speaking, origins):
    url = speaking("own", OWN.answering, cors_origins=origins).base_url.join("chat/completions")
    headers = {"origin": "https://page.example", "access-control-request-method": "POST"}
    assert ("access-control-allow-origin" in HTTP.options(url, headers=headers).headers) == bool(
        origins
    )
    as_form = HTTP.post(url, headers=headers, content=json.dumps({"messages": [QUESTION]}))
    assert as_form.status_code == (200 if origins else 403)


def test_a_body_over_the_limit(speaking):
    url = speaking("own", "x", max_body_size=1000).base_url.join("chat/completions")
    for content in (b" " * 1001, iter([b" " * 600] * 2)):
        assert HTTP.post(url, content=content).status_code == 413


def test_dry_and_the_list_of_samplers(speaking):
    client = speaking("own", "z", {"z": "z"})
    dry = {"dry_multiplier": 100, "dry_base": 10, "temperature": 0, "max_tokens": 16}
    usual = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temp"]
    for fields, repeats in [
        ({}, False),
        ({"dry_multiplier": 0}, True),
        ({"dry_allowed_length": 20}, True),
        ({"dry_penalty_last_n": 0}, True),
        ({"dry_penalty_last_n": -1, "dry_base": 0}, False),
        ({"dry_sequence_breakers": ["z"]}, True),
        ({"samplers": usual}, False),
        ({"samplers": "edkypmxt"}, False),
        ({"samplers": ["top_k", "temperature"]}, True),
    ]:
        assert (answer(client, **dry | fields)[0] == "z" * 16) == repeats, fields
    for samplers in (["temperature", "top_k"], ["top_k", "top_k"], ["adaptive_p"]):
        with pytest.raises(openai.BadRequestError) as raised:
            answer(client, samplers=samplers)
        assert raised.value.param == "samplers"


def test_no_request_can_raise_the_limit_on_a_reply(speaking):
    client = speaking("own", "z", {"z": "z"}, reply_limit=5)
    for asked, length in [(None, 5), (-1, 5), (9, 5), (2, 2)]:
        assert answer(client, max_tokens=asked)[0] == "z" * length
    assert client.completions.create(model="m", prompt="a").choices[0].text == "z" * 5
