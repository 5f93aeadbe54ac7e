"""What `Chat` takes from a Python program: names, shorthands, types and an event loop."""

import asyncio
import json
from functools import partial
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, ValidationError

from glmtool.chat import Chat, Content, Hardware, Reply, Sampling, ToolCall, run_tool
from glmtool.chat.typed import as_declaration
from glmtool.options import wording
from glmtool.report import GlmtoolError, InputError, OptionError
from tests.support import dialects

OWN = dialects.DIALECTS["own"]


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


def weather(city: str, days: int = 1) -> dict[str, object]:
    """The forecast."""
    return {"city": city, "days": days}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """It answers Sunny. After "Go", it writes for ever."""
    endless = {"Go¦<|assistant|>¦<think>": "</think>¦la¦la", "la": "la"}
    folder = tmp_path_factory.mktemp("api")
    return dialects.speaker(folder, OWN, OWN.answering, endless, context=1 << 15)


@pytest.fixture(scope="module")
def chat(path):
    with Chat(path, context=1024, threads=1) as chat:
        yield chat


def test_a_checkpoint_and_a_name_in_the_config_file_load(speaker, reporter):
    (config := Path("config/glmtool/config.toml")).parent.mkdir(parents=True)
    config.write_text(
        f'[models.mine]\nmodel = "{speaker.source}"\ndefault = true\nctx-size = 256\n'
        'system = "Be brief."\npredict = 0\nparse-special = true\n'
    )
    with Chat("mine", threads=1) as chat:
        assert chat.context_size == 256 and "Be brief." in chat.render_prompt("Hi")
        assert chat.reply("Hi").finish_reason == "length"
        assert chat.reply("Hi", max_tokens=9).content == "Paris"
        as_token = chat.count_tokens("<|user|>")
    with Chat(context=512, parse_special=False, hardware=Hardware(batch_size=64)) as chat:
        assert chat.context_size == 512 and chat.count_tokens("<|user|>") > as_token
    config.unlink()
    with pytest.raises(OptionError):
        Chat()


def test_the_count_and_the_prompt_are_those_of_the_reply(chat):
    assert chat.render_prompt("Hi") == "[gMASK]<sop><|user|>Hi<|assistant|><think>"
    assert chat.render_prompt("Hi", thinking=False).endswith("</think>")
    count = chat.count_tokens("Hi", tools=[weather])
    assert count == chat.reply("Hi", tools=[weather]).usage.prompt_tokens > chat.count_tokens("Hi")
    assert chat.count_tokens("x" * 1100) > chat.context_size


def test_a_short_keyword_wins_over_sampling(chat):
    wild = Sampling(temperature=100, top_k=0, top_p=1, min_p=0, seed=1)
    assert chat.reply("Hi", sampling=wild, max_tokens=9).content != "Sunny"
    assert chat.reply("Hi", sampling=wild, temperature=0).content == "Sunny"


def test_a_mistake_says_where_the_keyword_belongs(chat, path, monkeypatch):
    monkeypatch.setattr(wording, "_keeps_flags", False)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for mistake, remedy in [
        (partial(Chat, path, temperature=0), "`reply`"),
        (partial(chat.stream, "Hi", repeat_penalty=1.1), "Sampling(repeat_penalty"),
        (partial(chat.reply, "Hi", max_new_tokens=1), "max_tokens"),
        (partial(chat.reply, "Hi", max_tokens="1"), "whole number"),
        (partial(chat.reply, "Hi", tools=[partial(weather)]), "Wrap it"),
        (partial(chat.reply, "Hi", tools=[lambda *words: None]), "by name"),
        (partial(chat.reply, "Hi", schema=Chat), "JSON can hold"),
        (partial(chat.reply, [{"role": "user", "content": [image]}]), "`mmproj`"),
    ]:
        with pytest.raises(GlmtoolError) as caught:
            mistake()
        assert remedy in str(caught.value)


def test_types_constrain_a_reply(chat):
    def visit(place: Place) -> str:
        return place.city

    assert Place.model_validate_json(chat.reply("Hi", schema=Place, seed=1).content)
    (call,) = chat.reply("Hi", tools=[weather, visit], tool_choice=visit, seed=1).tool_calls
    assert run_tool(call, [weather, visit])["content"] in ("Paris", "Rome")


def test_a_function_is_declared_as_one_would_write_it():
    properties = {"city": {"type": "string"}, "days": {"type": "integer", "default": 1}}
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    assert as_declaration(weather)["function"] == {
        "name": "weather",
        "description": "The forecast.",
        "parameters": schema | {"additionalProperties": False},
    }


def test_the_models_mistake_goes_back_to_it_and_the_tools_own_is_raised():
    def broken() -> Place:
        return Place(city="Oslo")

    async def later() -> None: ...

    def run(name, **arguments):
        tools = [weather, broken, later, dialects.NOW]
        return run_tool(ToolCall("id", name, json.dumps(arguments)), tools)["content"]

    assert json.loads(run("weather", city="北京", days="2")) == {"city": "北京", "days": 2}
    assert run("weather", days=2).startswith("Error") and "city" in run("weather", days=2)
    assert run("unknown").startswith("Error")
    with pytest.raises(ValidationError):
        run("broken")
    for name in ("later", "now"):
        with pytest.raises(OptionError):
            run(name)


def test_tasks_take_turns_and_get_their_own_errors(chat):
    async def streamed():
        *events, reply = [event async for event in chat.astream("Hi")]
        assert isinstance(reply, Reply)
        return "".join(event.text for event in events if isinstance(event, Content))

    async def main():
        tasks = streamed(), chat.areply([]), streamed(), chat.areply("Hi")
        return await asyncio.gather(*tasks, return_exceptions=True)

    first, failed, second, whole = asyncio.run(main())
    assert first == second == whole.content == "Sunny" and isinstance(failed, InputError)


def test_a_stream_that_is_left_or_whose_chat_closes_stops(path):
    endless = {"sampling": Sampling(loop_guard=False)}

    async def main():
        with Chat(path, context=1 << 15, threads=1) as chat:
            await anext(left := chat.astream("Go", **endless))
            turn = chat._last
            await left.aclose()
            assert chat.reply("Hi").content == "Sunny" and turn.reply is None
            await anext(cut := chat.astream("Go", **endless))
        with pytest.raises(GlmtoolError, match="closed"):
            [event async for event in cut]

    asyncio.run(main())
