import anthropic
import openai
import pytest

from glmtool.convert import cached_conversion
from glmtool.markup.messages.pictures import MAX_PICTURES
from tests.conftest import Recorder
from tests.support.clients import for_ollama, message, respond, served
from tests.support.seeing import asking, drawing, encoded, in_base64, noise, url

BRIEF = {"model": "any", "temperature": 0, "max_tokens": 1}


@pytest.fixture(scope="module")
def client(seer):
    with served(seer("4.5v").path, Recorder(), context=4096) as client:
        yield client


def block(image):
    source = {"type": "base64", "media_type": "image/png", "data": in_base64(image)}
    return {"type": "image", "source": source}


def rows(ids):
    return [id for id in ids if id < 0]


def test_every_api_gives_the_same_prompt(client, prompts):
    client.chat.completions.create(messages=[asking(noise(0), "Hello")], **BRIEF)
    content = [block(noise(0)), {"type": "text", "text": "Hello"}]
    message(client, [{"role": "user", "content": content}], max_tokens=1)
    content = [
        {"type": "input_image", "image_url": url(noise(0))},
        {"type": "input_text", "text": "Hello"},
    ]
    respond(client, [{"role": "user", "content": content}], max_output_tokens=1)
    bare = [{"type": "image_url", "image_url": {"url": in_base64(noise(0))}}, "Hello"]
    client.chat.completions.create(messages=[{"role": "user", "content": bare}], **BRIEF)
    ollama, images, brief = for_ollama(client), [encoded(noise(0))], {"num_predict": 1}
    ollama.chat("any", [{"role": "user", "content": "Hello", "images": images}], options=brief)
    assert list(ollama.generate("any", "Hello", images=images, options=brief, stream=True))[-1].done
    assert prompts == [prompts[0]] * 6 and len(rows(prompts[0])) == 20


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "GIF"])
def test_each_format_is_read_as_bare_base64(client, prompts, format):
    part = {"type": "image_url", "image_url": {"url": in_base64(encoded(noise(0), format))}}
    client.chat.completions.create(messages=[{"role": "user", "content": [part, "Hi"]}], **BRIEF)
    assert len(rows(prompts[0])) == 20


def test_a_tool_may_return_an_image(client, prompts):
    hello = {"role": "user", "content": "Hello"}
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    result = asking(noise(0)) | {"role": "tool", "tool_call_id": "a"}
    client.chat.completions.create(
        messages=[hello, {"role": "assistant", "tool_calls": [call]}, result], **BRIEF
    )
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [block(noise(0))]}
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    message(client, [hello, *turns], max_tokens=1)
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    output = [{"type": "input_image", "image_url": url(noise(0))}]
    result = {"type": "function_call_output", "call_id": "a", "output": output}
    respond(client, [hello, call, result], max_output_tokens=1)
    assert [len(rows(ids)) for ids in prompts] == [20] * 3


def test_a_bad_image_is_a_400_when_it_is_new_and_a_note_later(client, spelled):
    with pytest.raises(openai.BadRequestError, match="image"):
        client.chat.completions.create(messages=[asking(b"no image")], **BRIEF)
    linked = {"type": "image", "source": {"type": "url", "url": str(client.base_url)}}
    with pytest.raises(anthropic.BadRequestError, match="URL"):
        message(client, [{"role": "user", "content": [linked]}])
    later = [asking(b"no image"), {"role": "assistant", "content": "Hello"}, asking("Paris")]
    client.chat.completions.create(messages=later, **BRIEF)
    assert "is left out" in spelled[-1]


def test_too_many_images_are_refused_in_a_question_and_the_oldest_dropped_from_a_history(
    client, prompts
):
    with pytest.raises(openai.BadRequestError, match=r"65.*64"):
        client.chat.completions.create(messages=[asking(*[b"?"] * (MAX_PICTURES + 1))], **BRIEF)
    turns = [
        asking(*[noise(0)] * MAX_PICTURES),
        {"role": "assistant", "content": "Hello"},
        asking(noise(1)),
    ]
    client.chat.completions.create(messages=turns, **BRIEF)
    assert len(rows(prompts[-1])) == 20 * 49


@pytest.mark.peer
def test_smolvlm_describes_a_drawing_and_remembers_it(serving):
    client = serving(
        cached_conversion("HuggingFaceTB/SmolVLM-256M-Instruct", mmproj=True), threads=2
    )
    options = BRIEF | {"max_tokens": 30}
    history = [asking(drawing("red"), "What is in this picture?")]
    first = client.chat.completions.create(messages=history, **options)
    answer = first.choices[0].message.content
    assert "red" in answer.lower() and "circle" in answer.lower()
    history += [{"role": "assistant", "content": answer}, asking("What colour is the background?")]
    second = client.chat.completions.create(messages=history, **options)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
    assert "white" in second.choices[0].message.content.lower()

    history = [
        {
            "role": "user",
            "content": [
                block(drawing("blue")),
                {"type": "text", "text": "What colour is the circle?"},
            ],
        }
    ]
    first = message(client, history)
    assert "blue" in first.content[0].text.lower()
    history += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": "And its shape?"},
    ]
    assert message(client, history).usage.cache_read_input_tokens >= first.usage.input_tokens
