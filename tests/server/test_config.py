"""A server whose models have settings of their own, from a config file that changes."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from glmtool.convert import cached_conversion
from glmtool.report import OptionError
from glmtool.server.configuration import Configuration
from tests.support.clients import HTTP, command, loaded, posted, status, until
from tests.support.conversations import QUESTION
from tests.support.files import write_config
from tests.support.hub import as_the_hub
from tests.support.words import says


@pytest.fixture(autouse=True)
def files(words, monkeypatch, tmp_path):
    """The models lie beside the config file, and the library is empty."""
    folder = write_config("").parent
    for word, model in words.items():
        (folder / f"{word}.gguf").symlink_to(model.path)
    with as_the_hub(monkeypatch, tmp_path / "home") as hub:
        yield
        assert not hub.downloads


def contexts(client):
    return {model["name"]: model["context"] for model in status(client)["models"]}


def loads(reporter):
    return sum(notice.startswith("Loading") for notice in reporter.notices)


def test_each_model_has_its_own_settings_and_two_may_share_a_load(serving, reporter, spelled):
    config = write_config("""
        ctx-size = 512
        [models.agent]
        model = "red.gguf"
        ctx-size = 2048
        alias = ["coder"]
        [models.brief]
        model = "red.gguf"
        ctx-size = 2048
        system = "Be brief."
        n-predict = 1
        [models.side]
        model = "blue.gguf"
        default = true
    """)
    client = serving([], config=config)
    assert contexts(client) == {"agent": 2048, "brief": 2048, "side": 512}
    assert [says(client, name) for name in ("CODER", "brief", "red")] == ["red", "", "red"]
    assert ["Be brief." in prompt for prompt in spelled] == [False, True, False]
    assert (loaded(client), loads(reporter)) == ({"agent", "brief"}, 1)
    assert says(client, "gpt-4o") == says(client, None) == "blue"
    with pytest.raises(openai.NotFoundError):  # a slip must not unload the default
        posted(client, "/models/unload", model="gpt-4o")
    assert contexts(client) == {"agent": 2048, "brief": 2048, "side": 512}


def test_an_edit_takes_effect_and_a_broken_one_changes_nothing(serving, reporter):
    table = "[models.m]\nmodel = '{}.gguf'\nctx-size = {}\n".format
    client = serving([], config=write_config(table("red", 512)))
    assert says(client, "m") == "red"
    write_config(table("red", 512) + "temp = 0.5")
    assert says(client, "m") == "red" and loads(reporter) == 1
    config = write_config(table("blue", 768))
    assert (says(client, "m"), contexts(client)) == ("blue", {"m": 768})
    for broken in (table("red", 512) + "tmep = 1", "[models", "", None):
        config.unlink() if broken is None else write_config(broken)
        assert says(client, "m") == "blue" and str(config) in status(client)["config_error"]
    assert (loads(reporter), len(reporter.warnings)) == (2, 4)
    write_config("api-key = 'new'\n" + table("blue", 768))
    with pytest.raises(openai.AuthenticationError):
        says(client, "m")
    assert status(client.with_options(api_key="new"))["config_error"] is None


def test_no_edit_opens_a_server_that_other_machines_reach(reporter):
    configuration = Configuration(write_config("host = '0.0.0.0'\napi-key = 'k'"), {}, reporter)
    config = write_config("version = 1")  # it still listens where it did
    configuration.reload()
    assert configuration.settings.server.api_key == "k" and configuration.error
    with pytest.raises(OptionError):
        Configuration(config, {"host": "0.0.0.0"}, reporter)


def test_preloading_and_keep_alive(serving, reporter):
    text = "ctx-size = 512\n[models.a]\nmodel = 'red.gguf'\npreload = true\n"
    text += "[models.b]\nmodel = 'blue.gguf'\n"
    client = serving([], config=write_config(text + "keep-alive = 0"))
    assert says(client, "b") == "blue"
    until(lambda: loaded(client) == {"a"})
    assert status(client)["models"][0]["expires_at"] is None
    assert posted(client, "/models/unload", model="a")["was_loaded"] and not loaded(client)
    write_config(text + "preload = true")
    until(lambda: loads(reporter) == 3)  # with no request to make the server look
    until(lambda: loaded(client) == {"b"})


def test_an_unload_waits_for_the_replies_in_progress(serving, words):
    client, go = serving(words["red"].path, context=1 << 20), {"role": "user", "content": "Go!"}
    options = {"model": "red", "stream": True, "extra_body": {"loop_guard": False}}
    with ThreadPoolExecutor(1) as other:
        with client.chat.completions.create(messages=[go], **options) as endless:
            unloading = other.submit(posted, client, "/models/unload", model="red")
            assert all(next(endless).choices[0].finish_reason is None for _ in range(200))
            assert not unloading.done()
        assert unloading.result()["was_loaded"] and not loaded(client)


def test_a_table_takes_the_place_of_its_model_once_that_is_pulled(serving, words):
    client = serving([], config=write_config("[models.mine]\nmodel = 'green'\nctx-size = 768"))
    with pytest.raises(openai.NotFoundError, match="glmtool pull green"):
        says(client, "mine")
    assert "glmtool pull green" in status(client)["models"][0]["error"]
    cached_conversion(words["green"].source)
    assert says(client, "mine") == says(client, "green:F16") == "green"
    assert contexts(client) == {"mine": 768}


def test_a_folder_is_followed(serving, words):
    (folder := Path("theirs/owner/repo")).mkdir(parents=True)
    client = serving([], models_dirs=["theirs"], context=512)
    shutil.copy(words["blue"].path, file := folder / "Talk-Q8_0.gguf")
    assert says(client, "talk") == "blue" and loaded(client) == {"Talk:Q8_0"}
    file.unlink()
    with pytest.raises(openai.NotFoundError):
        says(client, "talk")


def test_the_command_its_flags_ps_and_stop(glmtool):
    Path("other.toml").write_text("""
        host = "0.0.0.0"
        api-key = "secret"
        [models.a]
        model = "config/glmtool/red.gguf"
        ctx-size = 768
        parallel = 2
    """)
    assert "No server" in glmtool("ps").stderr
    flags = ["--config", "other.toml", "--host", "127.0.0.1", "-np", 4]  # both as by default
    with command(*flags, key="secret") as (server, client):
        url = str(client.base_url.join("/")).rstrip("/")
        props = HTTP.get(f"{url}/props", headers=client.auth_headers).json()
        assert (client.base_url.host, props["total_slots"]) == ("127.0.0.1", 4)
        client.chat.completions.create(model="a", messages=[QUESTION])
        _, row = (line.split() for line in glmtool("ps").stdout.splitlines())
        assert (row[0], row[3], row[5:9]) == ("a", "768", ["in", "15", "min", url])
        assert glmtool("ps", "--url", url).returncode == glmtool("stop", "b").returncode == 2
        assert loaded(client) == {"a"}
        assert (glmtool("stop", "A").returncode, loaded(client)) == (0, set())
        assert '"models": []' in glmtool("ps", "--json").stdout
        server.send_signal(signal.SIGHUP)
        assert server.wait(60) == 0


def test_chat_knows_the_names_also_when_it_goes_on(glmtool):
    write_config("[models.a]\nmodel = 'red.gguf'\nctx-size = 768\nsystem = 'Be brief.'")
    first = glmtool("chat", "a", "-p", "Hi", "--save", "talk.json")
    assert first.stdout == "red\n" and "Be brief." in Path("talk.json").read_text()
    assert "768 tokens" in first.stderr
    assert "768 tokens" in glmtool("chat", "--continue", "-p", "Hi").stderr
    assert "512 tokens" in glmtool("chat", "a", "-p", "Hi", "-c", 512).stderr
