"""One server with several models, which it loads and unloads as requests come."""

import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from glmtool.convert import cached_conversion
from glmtool.library.listing import library, remove, require_listed
from glmtool.report import GlmtoolError
from glmtool.server import pool, serve
from tests.support import dialects
from tests.support.clients import HTTP, command, message, respond
from tests.support.conversations import QUESTION
from tests.support.hub import as_the_hub

NAMES = ("red", "green", "blue")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each says its own name. After a question that ends in !, it goes on for ever."""
    folder, then = tmp_path_factory.mktemp("models"), {"!¦<|assistant|>¦<think>": "z", "z": "z"}

    def make(name):
        reply, own = f"</think>¦{name}¦<|user|>", dialects.DIALECTS["own"]
        path = dialects.speaker(folder / name, own, reply, then, context=1 << 22)
        return path.rename(folder / f"{name}.gguf")

    return list(map(make, NAMES))


def ask(client, model, messages=(QUESTION,), **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


def says(client, model):
    return ask(client, model).choices[0].message.content


def status(client):
    return HTTP.get(client.base_url.join("/status")).json()


def loaded(client):
    return {model["name"] for model in status(client)["models"] if model["state"] == "loaded"}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_request_chooses_by_alias_or_stem_in_every_api(serving, models):
    client = serving(models, alias=["first", "third=blue"], context=512)
    assert [model.id for model in client.models.list()] == ["first", "green", "third"]
    assert not loaded(client)
    names = ("first", "RED", "green.gguf", "third")
    assert [says(client, name) for name in names] == ["red", "red", "green", "blue"]
    assert message(client, [QUESTION], model="green").content[-1].text == "green"
    assert respond(client, "Hi", model="blue").model == "third"
    assert client.models.retrieve("green").max_model_len == 512
    for refused in (lambda: says(client, "pink"), lambda: client.models.retrieve("pink")):
        with pytest.raises(openai.NotFoundError, match="This server has first, green"):
            refused()
    with pytest.raises(openai.BadRequestError, match="must name a model"):
        says(client, None)


def test_500_requests_from_8_clients_with_room_for_two(serving, models, reporter, monkeypatch):
    client, counts, opened = serving(models, models_max=2, context=512), [], pool.Pool._open

    def counting(self, place):
        opened(self, place)
        counts.append(len(self._in_memory))

    monkeypatch.setattr(pool.Pool, "_open", counting)
    wanted = random.Random(0).choices(NAMES, k=500)
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(lambda name: says(client, name), wanted)) == wanted
    assert max(counts) == 2 and len(counts) > 10 and not reporter.warnings


def test_a_model_is_not_unloaded_under_a_reply(serving, models):
    client = serving(models, models_max=1, keep_alive=0, context=200_000)
    endless = ask(client, "red", [{"role": "user", "content": "Go!"}], stream=True)
    with ThreadPoolExecutor(1) as other, endless:
        waiting = other.submit(says, client, "blue")
        until(lambda: status(client)["models"][2]["waiting"] == 1)
        assert all(next(endless).choices[0].finish_reason is None for _ in range(50))
        assert loaded(client) == {"red"} and not waiting.done()
    assert waiting.result() == "blue"
    until(lambda: not loaded(client))


def test_the_least_recently_used_goes_when_memory_is_short(serving, models, monkeypatch):
    client, free = serving(models, context=512), iter([1 << 40, 0, 1 << 40])
    monkeypatch.setattr(pool, "free_memory", lambda _: next(free))
    for name in ("red", "green", "red", "blue"):
        says(client, name)
    assert loaded(client) == {"red", "blue"}


def test_memory_returns_after_an_unload(models):
    with command(*models, "--keep-alive", "1s", "-c", 1 << 22) as (server, client):
        resident = lambda: psutil.Process(server.pid).memory_info().rss  # noqa: E731
        after = []
        for name in NAMES:
            says(client, name)
            full = resident()
            until(lambda full=full: resident() < full - 200_000_000)
            time.sleep(0.3)  # the collection follows
            after.append(resident())
        assert after[-1] < after[0] + 20_000_000


def test_a_model_that_fails_to_load_fails_only_its_own_requests(serving, models, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(models[1].read_bytes()[:-100])
    client = serving([models[0], cut], models_max=1, context=512)
    assert says(client, "red") == "red"
    with pytest.raises(openai.InternalServerError, match=r"cut could not be loaded.*cut\.gguf"):
        says(client, "cut")
    assert loaded(client) == {"red"}
    shutil.copy(models[1], cut)
    assert says(client, "cut") == "green"


def test_the_library_is_served_and_may_grow(serving, models, monkeypatch, tmp_path):
    with as_the_hub(monkeypatch, tmp_path / "home"):
        with pytest.raises(GlmtoolError, match="library is empty"):
            serve([], port=0)
        cached_conversion(models[0].with_suffix(""))
        client = serving([], context=512)
        assert says(client, "anything") == "red"
        cached_conversion(models[1].with_suffix(""))
        assert [says(client, name) for name in ("green", "red:f16")] == ["green", "red"]
        cached_conversion(models[2].with_suffix(""))
        remove(require_listed("green", library()))
        with pytest.raises(openai.NotFoundError, match="has blue:F16, red:F16"):
            says(client, "green")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lora": ["a.gguf"]}, "--lora is for one model"),
        ({"alias": ["x=pink"]}, "none of the models"),
        ({"alias": ["green"]}, "Two models are called"),
        ({"keep_alive": "soon"}, "takes a time"),
    ],
)
def test_options_that_cannot_hold_are_refused(models, options, cause):
    with pytest.raises(GlmtoolError, match=cause):
        serve(models, port=0, **options)


def test_defaults_yield_to_a_request(serving, models, spelled):
    client = serving(models[0], system="Be red.", max_tokens=1, context=512)
    assert ask(client, "any").choices[0].finish_reason == "length"
    own = [{"role": "system", "content": "Be blue."}, QUESTION]
    assert ask(client, "any", own, max_tokens=9).choices[0].finish_reason == "stop"
    assert ["Be red." in prompt for prompt in spelled] == [True, False]


def test_metrics_count_what_usage_says(serving, models):
    client = serving(models, context=512)
    usages = [ask(client, "green").usage for _ in range(2)]
    until(lambda: len(status(client)["recent"]) == 2)
    families = text_string_to_metric_families(HTTP.get(client.base_url.join("/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    green = {s.name: s.value for s in samples if s.labels.get("model") == "green"}
    cached = usages[1].prompt_tokens_details.cached_tokens
    assert green["llamacpp:prompt_tokens_total"] == 2 * usages[0].prompt_tokens - cached
    assert green["llamacpp:tokens_predicted_total"] == 2 * usages[0].completion_tokens
    assert green["llamacpp:predicted_tokens_seconds"] > 0 and green["glmtool:model_loaded"] == 1
