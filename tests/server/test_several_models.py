"""One server with several models, which it loads and unloads as requests come."""

import fcntl
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from glmtool.chat import Chat
from glmtool.convert import cached_conversion
from glmtool.engine.capacity import Capacity
from glmtool.library.listing import find_model, library
from glmtool.library.removing import remove_model
from glmtool.options.hardware import DEFAULT_HARDWARE
from glmtool.release import edit
from glmtool.report import ChangedError, OptionError
from glmtool.server import pool, serve
from glmtool.server.needs import Need
from tests.support.cases import only_first
from tests.support.clients import HTTP, command, loaded, message, respond, status, until
from tests.support.conversations import QUESTION
from tests.support.footprints import GB, made_up
from tests.support.hub import as_the_hub
from tests.support.words import WORDS as NAMES
from tests.support.words import says


@pytest.fixture
def models(words):
    return [words[name].path for name in NAMES]


def ask(client, model, messages=(QUESTION,), **options):
    options["extra_body"] = {"loop_guard": False, **options.get("extra_body", {})}
    return client.chat.completions.create(model=model, messages=messages, **options)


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
        with pytest.raises(openai.NotFoundError, match="first, green"):
            refused()
    with pytest.raises(openai.BadRequestError) as raised:
        says(client, None)
    assert raised.value.param == "model"


@pytest.mark.parametrize("count", only_first(1, [24, 500]))
def test_requests_from_8_clients_with_room_for_two(serving, models, reporter, monkeypatch, count):
    client, counts, opened = serving(models, models_max=2, context=512), [], pool.ModelPool._open

    def counting(self, entry):
        opened(self, entry)
        counts.append(len(self._in_memory))

    monkeypatch.setattr(pool.ModelPool, "_open", counting)
    wanted = random.Random(0).choices(NAMES, k=count)
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(lambda name: says(client, name), wanted)) == wanted
    assert max(counts) == 2 and len(counts) > max(2, count // 50) and not reporter.warnings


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
    client = serving(models, context=512)
    for name in ("red", "green", "red"):
        says(client, name)
    free = iter([1 << 20, 1 << 20, 1 << 40])
    monkeypatch.setattr(pool, "free_memory", lambda _: Capacity([], next(free)))
    says(client, "blue")
    assert loaded(client) == {"red", "blue"}


@pytest.mark.parametrize(
    ("dense", "experts", "free", "loads", "unloads_others"),
    [(1, 19, 40, True, False), (1, 19, 10, True, True), (20, 0, 10, False, True)],
    ids=["it fits", "its experts can stay on the disk", "it is dense and too large"],
)
def test_the_pool_follows_the_loaders_plan(dense, experts, free, loads, unloads_others):
    model = made_up([(dense * GB / 10, experts * GB / 10, 1000)] * 10)
    need, memory = Need(model, [4096], DEFAULT_HARDWARE), Capacity([], free * GB)
    assert (need.fits_in(memory), not need.is_met_by(memory)) == (loads, unloads_others)


@pytest.mark.parametrize("count", only_first(1, [2, 3]))
def test_memory_returns_after_an_unload(models, count):
    with command(*models, "--keep-alive", "1s", "-c", 1 << 22) as (server, client):
        resident = lambda: psutil.Process(server.pid).memory_info().rss  # noqa: E731
        after = []
        for name in NAMES[:count]:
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
    with pytest.raises(openai.InternalServerError, match=r"cut\.gguf") as raised:
        says(client, "cut")
    assert raised.value.code == "model_failed"
    assert loaded(client) == {"red"}
    shutil.copy(models[1], cut)
    assert says(client, "cut") == "green"


def test_the_library_is_served_and_may_grow(serving, models, monkeypatch, tmp_path):
    with as_the_hub(monkeypatch, tmp_path / "home"):
        client = serving([], context=512)
        with pytest.raises(openai.NotFoundError) as refused:
            says(client, "red")
        assert (refused.value.code, status(client)["models"]) == ("no_models", [])
        cached_conversion(models[0].with_suffix(""))
        assert says(client, None) == "red"
        cached_conversion(models[1].with_suffix(""))
        assert [says(client, name) for name in ("green", "red:f16")] == ["green", "red"]
        cached_conversion(models[2].with_suffix(""))
        remove_model(find_model("green", library()))
        with pytest.raises(openai.NotFoundError, match="blue:F16, red:F16"):
            says(client, "green")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"lora": ["a.gguf"]}, "--lora"),
        ({"alias": ["x=pink"]}, "x=pink"),
        ({"alias": ["green"]}, "'green'"),
        ({"keep_alive": "soon"}, "soon"),
    ],
)
def test_options_that_cannot_hold_are_refused(models, options, named):
    with pytest.raises(OptionError, match=named):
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


def test_every_alias_of_a_model_works(serving, models):
    client = serving(models, alias=["a=red", "b=red"], context=512)
    assert [says(client, name) for name in ("a", "b", "red")] == ["red"] * 3
    assert [model.id for model in client.models.list()] == ["a", "b", "green", "blue"]
    assert [
        model.id for model in serving(models[0], alias=["a", "b"], context=512).models.list()
    ] == ["a", "b"]


def test_a_file_that_is_overwritten_fails_its_replies_and_is_loaded_again(models):
    mine = shutil.copy(models[0], "mine.gguf")
    with command(mine, models[1], "-c", 200_000) as (server, client):
        endless = ask(client, "mine", [{"role": "user", "content": "Go!"}], stream=True)
        next(endless), next(endless)
        with Path(mine).open("wb") as file:  # as cp does
            with pytest.raises(openai.APIError, match=r"mine\.gguf"):
                list(endless)
            with pytest.raises(openai.InternalServerError):
                says(client, "mine")
            assert says(client, "green") == "green"
            file.write(models[2].read_bytes())
        assert says(client, "mine") == "blue"
        shutil.copy(models[0], mine)
        assert says(client, "mine") == "red"
        Path(shutil.copy(models[1], "new")).replace(mine)
        assert says(client, "mine") == "green" and server.poll() is None


def test_a_change_is_noticed_where_the_system_gives_no_lease(serving, models, monkeypatch):
    monkeypatch.delattr(fcntl, "F_SETLEASE")
    client = serving(mine := shutil.copy(models[0], "mine.gguf"), context=512)
    with Chat(mine, context=512) as chat:
        assert says(client, "mine") == "red"
        shutil.copy(models[1], mine)
        assert says(client, "mine") == "green"
        with pytest.raises(ChangedError):
            chat.reply([QUESTION])


def test_a_model_that_can_never_fit_or_load_unloads_no_other(serving, models, monkeypatch):
    huge = shutil.copy(models[1], "huge.gguf")  # its context takes over 200 MB
    monkeypatch.setattr("glmtool.server.needs.spare_memory", lambda: 10**8)
    small = edit(models[0], "small.gguf", values={"chatglm.context_length": 512}).written[0]
    odd = edit(small, "odd.gguf", values={"general.architecture": "odd"}).written[0]
    client = serving([small, huge, odd], context=0, models_max=1)
    assert says(client, "small") == "red"
    for name, code in (("odd", "model_failed"), ("huge", "model_too_large")):
        with pytest.raises(openai.InternalServerError) as refused:
            says(client, name)
        assert (loaded(client), refused.value.code) == ({"small"}, code)


def test_a_file_name_that_is_not_utf_8_breaks_no_route(serving, models):
    client = serving([shutil.copy(models[0], os.fsdecode(b"caf\xe9.gguf")), models[1]], context=512)
    assert HTTP.get(client.base_url.join("/metrics")).status_code == 200
    assert says(client, next(iter(client.models.list())).id) == "red"


def test_other_machines_are_admitted_without_a_key_only_on_request(models, monkeypatch):
    def never(*_):
        raise InterruptedError

    monkeypatch.setattr("glmtool.server.serving.bind", never)
    with pytest.raises(OptionError):
        serve(models[0], host="0.0.0.0")
    for options in ({"api_key": "k"}, {"no_api_key": True}):
        with pytest.raises(InterruptedError):
            serve(models[0], host="0.0.0.0", **options)


def test_slot_save_path_stores_nothing(models):
    with command(models[0], "--slot-save-path", "slots", "-c", 512) as (_, client):
        ask(client, "red", [{"role": "user", "content": "Hello there. " * 20}])
    assert not Path("slots").exists()
