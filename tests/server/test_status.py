"""What the server says of its models before they load, and of the requests that it has had."""

import shutil
from pathlib import Path

import openai
import pytest

from glmtool.convert import cached_conversion
from glmtool.library.listing import find_model, library
from glmtool.library.removing import remove_model
from glmtool.release import edit
from glmtool.server import facts
from tests.support import dialects
from tests.support.clients import HTTP, loaded, posted, respond, status, until
from tests.support.conversations import QUESTION
from tests.support.hub import as_the_hub
from tests.support.seeing import asking, noise, url
from tests.support.words import says

ENDLESS = {"messages": [{"role": "user", "content": "Go!"}], "extra_body": {"loop_guard": False}}


def abilities(model):
    return {name for name in facts.ABILITIES if model[name]}


def test_a_load_shows_the_context_and_the_abilities_that_were_said_before_it(
    serving, words, speaker, seer, bert, monkeypatch
):
    examined, examine = [], facts._examined
    monkeypatch.setattr(facts, "_examined", lambda model: examined.append(1) or examine(model))
    client = serving([words["red"].path, speaker.path, seer("4.1v").path, bert.path])
    before = status(client)["models"]
    assert list(map(abilities, before)) == [{"thinks", "calls_tools"}, set(), {"sees"}, {"embeds"}]
    assert (before[0]["context"], before[1]["context"], loaded(client)) == (32768, 2048, set())
    for listed, model in zip(client.models.list(), before, strict=True):
        props = HTTP.get(client.base_url.join("/props"), params={"model": model["name"]}).json()
        said = listed.max_model_len, props["default_generation_settings"]["n_ctx"]
        assert abilities(listed.model_extra) == abilities(props) == abilities(model)
        after = posted(client, "/models/load", model=model["name"])
        assert (after["state"], abilities(after)) == ("loaded", abilities(model))
        assert {after["context"], *said} == {model["context"]}
    assert len(examined) == 4


def test_a_failed_load_is_told_until_one_succeeds(serving, words):
    odd = edit(words["red"].path, "odd.gguf", values={"general.architecture": "odd"}).written[0]
    client = serving([odd, "absent.gguf"], context=512)
    with pytest.raises(openai.InternalServerError):
        says(client, "odd")
    (failed, absent), (event,) = status(client)["models"], status(client)["recent"]
    assert "odd.gguf" in failed["error"] == client.models.retrieve("odd").error == event["message"]
    assert (event["kind"], event["model"], event["code"]) == ("load_failed", "odd", "model_failed")
    assert "absent.gguf" in absent["error"] and absent["context"] is None
    shutil.copy(words["blue"].path, odd)
    assert says(client, "odd") == "blue" and status(client)["models"][0]["error"] is None


def test_a_removed_model_is_listed_until_its_reply_is_stopped(serving, words, monkeypatch):
    with as_the_hub(monkeypatch, Path("home").absolute()):
        cached_conversion(words["red"].source)
        client = serving([], context=200_000)
        with client.chat.completions.create(model="red", stream=True, **ENDLESS) as endless:
            next(endless), next(endless)
            remove_model(find_model("red", library()))
            (model,) = status(client)["models"]
            assert (model["name"], model["state"], model["running"]) == ("red:F16", "removed", 1)
        until(lambda: not status(client)["models"])
        (event,) = status(client)["recent"]
    assert (event["kind"], event["model"]) == ("stopped", "red:F16")


def test_refusals_have_stable_codes_and_are_listed_once(serving, words):
    client = serving([words["red"].path, words["blue"].path], context=256, api_key="secret")
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": url(noise(0))}]}]
    create, long = client.chat.completions.create, {"role": "user", "content": "x" * 300}
    refused = {
        "context_length_exceeded": lambda: create(model="red", messages=[long]),
        "images_not_supported": lambda: create(model="blue", messages=[asking(noise(0))]),
        "model_not_found": lambda: says(client, "pink"),
        "invalid_api_key": lambda: says(client.with_options(api_key="wrong"), "red"),
    }
    for code, send in [
        *refused.items(),
        *[(None, lambda: respond(client, image, model="red"))] * 2,
    ]:
        with pytest.raises(openai.APIStatusError) as raised:
            send()
        assert raised.value.code == (code or "images_not_supported")
    recent = status(client)["recent"][::-1]
    assert [each["code"] for each in recent] == [*refused, "images_not_supported"]
    assert [each["model"] for each in recent] == ["red", "blue", "pink", None, "red"]
    assert {each["kind"] for each in recent} == {"refused"}


def test_each_miss_of_the_cache_has_its_real_cause(speaking):
    client, count = speaking("own", dialects.DIALECTS["own"].answering, parallel=1), [0]

    def miss(history, text=None):
        history += [{"role": "user", "content": text}] if text else []
        answer = client.chat.completions.create(model="model", messages=history)
        history.append(answer.choices[0].message.model_dump())
        count[0] += 1
        until(lambda: len(status(client)["recent"]) == count[0])
        latest = status(client)["recent"][0]
        assert bool(latest["miss_message"]) == bool(latest["miss"])
        return latest["miss"]

    history = [QUESTION]
    assert miss(history) == "new"
    assert miss(history[:1]) is None
    assert miss([], "Something else") == "new"
    assert miss(history, "And then?") in (None, "diverged")  # the template drops the thought
    assert miss([*history[:2], {"role": "user", "content": "Or else?"}]) == "diverged"
    assert "messages[2]" in status(client)["recent"][0]["miss_message"]
    posted(client, "/models/unload", model="model")
    assert miss([], "A new one") == "new"
    assert miss(history, "More") == "unloaded"
    assert {miss([], letter * 200) for letter in "abcdefgh"} == {"new"}
    assert miss(history, "Again") == "evicted"
