"""A server whose models have settings of their own, from a config file that changes."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from glmtool.agents.client import server_url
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
    for broken in (table("red", 512) + "tmep = 1", "[models", "", "# My models\n", None):
        config.unlink() if broken is None else write_config(broken)
        assert says(client, "m") == "blue" and str(config) in status(client)["config_error"]
    assert (loads(reporter), len(reporter.warnings)) == (2, 5)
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
    with pytest.raises(openai.NotFoundError, match="library has no model"):
        says(client, "mine")
    assert "library has no model" in status(client)["models"][0]["error"]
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
    assert " 768 tokens" in first.stderr
    assert " 768 tokens" in glmtool("chat", "--continue", "-p", "Hi").stderr
    assert "512 tokens" in glmtool("chat", "a", "-p", "Hi", "-c", 512).stderr


def own_file(words, word, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(words[word].path, path)).absolute()


def test_a_name_in_the_library_wins_over_the_stem_of_a_tables_file(serving, words):
    for name in ("red.gguf", "green-Q8_0.gguf"):
        own_file(words, "blue", f"theirs/{name}")
    config = write_config("[models.a]\nmodel = 'red.gguf'\n[models.b]\nmodel = 'green.gguf'")
    client = serving([], config=config, models_dirs=["theirs"], context=512)
    names = ("red", "red:latest", "green", "a", "red.gguf")
    assert [says(client, name) for name in names] == ["blue", "blue", "blue", "red", "red"]


def test_a_table_for_a_path_keeps_the_librarys_name_and_one_that_hides_a_name_says_so(
    serving, words, reporter, glmtool
):
    file = own_file(words, "red", "theirs/Talk-Q8_0.gguf")
    own_file(words, "green", "theirs/other.gguf")
    text = f"models-dir = '{file.parent}'\nctx-size = 512\n[models.NAME]\nmodel = '{file}'"
    client = serving([], config=write_config(text.replace("NAME", "mine")))
    assert says(client, "Talk:Q8_0") == "red" and loaded(client) == {"mine"}
    write_config(text.replace("NAME", "talk"))
    assert says(client, "talk") == "red" and not reporter.warnings
    write_config(text.replace("NAME", "other"))
    assert says(client, "other") == "red" and loaded(client) == {"other"}
    (warning,) = reporter.warnings
    assert "hides" in warning and warning in glmtool("list").stderr


def test_a_served_name_stays_with_its_file_while_the_disk_is_away(serving, words):
    own_file(words, "red", "disk/Talk.gguf")
    client = serving([], models_dirs=["disk", "home-folder"], context=512)
    Path("disk").rename("away")
    own_file(words, "blue", "home-folder/Talk.gguf")
    with pytest.raises(openai.NotFoundError):
        says(client, "Talk")
    Path("away").rename("disk")
    assert says(client, "Talk") == "red"


def test_the_flags_folders_join_those_of_the_file(reporter):
    config = write_config("models-dir = ['/a', '/b']")
    settings = Configuration(config, {"models_dirs": [Path("/b"), Path("/c")]}, reporter).settings
    assert list(map(str, settings.server.models_dirs)) == ["/a", "/b", "/c"]


TWO = """
[models.a]
model = 'red.gguf'
ctx-size = 768
[models.b]
model = 'red.gguf'
ctx-size = 1024
"""


def test_a_model_served_by_its_own_name_has_its_first_table(serving, words):
    config, red, blue = write_config(TWO), words["red"].path, words["blue"].path
    assert contexts(serving(red, config=config)) == {"red": 768}
    assert contexts(serving([red, "a", "b"], config=config)) == {"red": 768, "a": 768, "b": 1024}
    client = serving([red, blue], config=config)
    assert says(client, "a") == "red"
    write_config(TWO + "[models.c]\nmodel = 'blue.gguf'\nctx-size = 512")
    assert contexts(client) == {"red": 768, "blue": 512}


def test_chat_by_a_models_own_name_has_its_first_table(glmtool, words):
    file = own_file(words, "red", "theirs/Talk-Q8_0.gguf")
    write_config(f"models-dir = '{file.parent}'" + TWO.replace("red.gguf", "talk"))
    for name, size in {"theirs/Talk-Q8_0.gguf": "768", "Talk:Q8_0": "768", "b": "1,024"}.items():
        assert f" {size} tokens" in glmtool("chat", name, "-p", "Hi").stderr


def test_chat_suggests_a_tables_name(glmtool):
    write_config("[models.coder]\nmodel = 'red.gguf'")
    assert "Did you mean coder?" in glmtool("chat", "codr", "-p", "Hi").stderr


def test_a_served_table_is_followed_when_renamed_and_kept_when_removed(serving, reporter):
    client = serving("b", config=write_config(TWO), alias="fixed")
    write_config(TWO.replace("models.b", "models.c"))
    assert [model.id for model in client.models.list()] == ["fixed", "c"]
    assert (says(client, "c"), loads(reporter), reporter.warnings) == ("red", 0, [])
    write_config(TWO.replace("models.b", "models.c").replace("1024", "512"))
    assert contexts(client) == {"fixed": 512}
    write_config(TWO.partition("[models.b]")[0])
    assert (says(client, "c"), contexts(client)) == ("red", {"fixed": 512})
    assert len(reporter.warnings) == 1


@pytest.mark.parametrize("given", [{}, {"host": "0.0.0.0"}], ids=["loopback", "any address"])
def test_an_edit_drops_the_key_only_if_it_says_so(reporter, given):
    configuration = Configuration(write_config("api-key = 'k'"), given, reporter)
    for text in ("version = 1", "# api-key = 'k'"):
        write_config(text)
        configuration.reload()
        assert configuration.settings.server.api_key == "k" and configuration.error
    write_config("no-api-key = true")
    configuration.reload()
    assert (configuration.settings.server.api_key, configuration.error) == (None, None)


def test_the_memory_of_a_shared_model_is_counted_once(serving, glmtool):
    client = serving([], config=write_config(TWO.replace("1024", "768")))
    says(client, "b")
    url = str(client.base_url.join("/"))
    (only,) = HTTP.get(f"{url}api/ps").json()["models"]
    families = text_string_to_metric_families(HTTP.get(f"{url}metrics").text)
    (gauge,) = (family for family in families if family.name == "glmtool:model_memory_bytes")
    assert sum(sample.value for sample in gauge.samples) == only["size"]
    assert sum(model["memory"] for model in status(client)["models"]) == only["size"]
    assert glmtool("ps", "--url", url).stdout.splitlines()[2].split()[:3] == ["b", "with", "a"]


def test_the_default_stands_in_only_for_a_model_of_its_kind(serving):
    client = serving([], config=write_config(TWO + "default = true"))
    with pytest.raises(openai.NotFoundError, match="text-embedding-3"):
        client.embeddings.create(model="text-embedding-3", input="a")


def test_the_root_answers_without_the_page(serving):
    url = serving([], page=False).base_url.join("/")
    assert HTTP.get(url).status_code == HTTP.head(url).status_code == 200


@pytest.mark.parametrize("port", ["99999", "0", "-1", "http"])
def test_an_address_with_no_such_port_is_refused(port):
    with pytest.raises(OptionError):
        server_url(f"http://127.0.0.1:{port}")
