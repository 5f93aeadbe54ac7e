"""A name means one model, for every verb, the server and Python, until it is pulled or removed."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from glmtool.convert import cached_conversion, convert
from glmtool.library.servers import ServerRecord, recorded
from glmtool.release import diff, edit
from glmtool.report import GlmtoolError, NotFoundError
from tests.support.clients import served
from tests.support.files import abandoned_name, with_other_weights
from tests.support.words import commit, says, word_of


@pytest.fixture
def pull(glmtool, hub):
    def run(name):
        done = glmtool("pull", name)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def listed(glmtool):
    def run(kind="models"):
        return {each["name"]: each for each in json.loads(glmtool("list", "--json").stdout)[kind]}

    return run


def test_another_revision_has_another_name(hub, words, pull, glmtool):
    commit(hub, "o/m", Q8_0=words["red"])
    commit(hub, "o/m", "v2", Q8_0=words["green"])
    first, second = pull("o/m:Q8_0"), pull("hf://o/m@v2:Q8_0")
    assert (word_of("m:Q8_0"), word_of(second)) == ("red", "green")
    assert (first, second) == ("o/m:Q8_0", "o/m@v2:Q8_0")
    assert glmtool("rm", "-y", first).returncode == 0
    hub.repositories.clear()
    assert word_of(second) == "green"


def test_a_name_follows_the_hub_only_when_it_is_pulled(hub, words, pull, listed):
    commit(hub, "o/m", Q8_0=words["red"])
    assert word_of("o/m") == "red"
    commit(hub, "o/m", Q8_0=words["green"], Q4_K_M=words["blue"])
    assert word_of("hf://o/m@main:Q8_0") == "green"
    spellings = ("o/m", "M", "hf.co/o/m:q8_0", "o/m:talk-Q8_0.gguf", "hf://o/m/talk-Q8_0.gguf")
    assert {word_of(name) for name in spellings} == {"red"}
    assert word_of(pull("o/m:Q8_0")) == "green"
    assert sorted(map(word_of, listed())) == ["green", "green", "red"]


def test_every_verb_takes_the_type_that_pull_chose(hub, words, pull, glmtool, reporter):
    folder = commit(hub, "o/g", Q8_0=words["red"], Q4_K_M=words["green"])
    with (folder / "talk-Q8_0.gguf").open("ab") as larger:
        larger.write(bytes(4096))
    assert pull("o/g") == "o/g:Q8_0"
    assert word_of("o/g") == "red" and hub.downloads == ["talk-Q8_0.gguf"]
    pull("o/g:Q4_K_M")
    assert glmtool("chat", "g", "-p", "Hi", "-c", 512).stdout == "red\n"
    assert not diff("o/g", "o/g:Q8_0").differences
    with served([], reporter, context=512) as client:
        assert says(client, "o/g") == "red"


@pytest.mark.parametrize("served_as", [[], "o/m:Q8_0"])
def test_the_server_follows_the_library(hub, words, pull, glmtool, reporter, served_as):
    commit(hub, "o/m", Q8_0=words["red"])
    commit(hub, "o/other", Q8_0=words["blue"])
    pull("o/m"), pull("o/other")
    with served(served_as, reporter, context=512) as client:
        assert says(client, "m") == "red"
        commit(hub, "o/m", Q8_0=words["green"])
        pull("o/m")
        assert says(client, "m") == "green"
        glmtool("rm", "-y", "m")
        with pytest.raises(openai.NotFoundError):
            says(client, "m")


def test_a_removed_model_is_not_answered_for_by_the_last_one(words, pull, glmtool, reporter):
    for word in ("red", "green"):
        pull(f"{words[word].source}:F16")
    with served([], reporter, context=512, alias="coder=red") as client:
        glmtool("rm", "-y", "red")
        for name in ("red", "coder"):
            with pytest.raises(openai.NotFoundError):
                says(client, name)


def test_folders_of_one_name_never_share_it(words, pull, glmtool):
    for word in ("red", "green"):
        shutil.copytree(words[word].source, f"{word}/model")
    first, second = pull("red/model:F16"), pull("green/model:F16")
    assert (first, word_of(first), word_of(second)) == ("model:F16", "red", "green")
    assert not pull("green/model:F32").startswith("model:")
    glmtool("rm", "-y", first)
    assert pull("green/model:F16") == pull(second) == second
    with pytest.raises(GlmtoolError):
        word_of(first)


def test_a_folder_keeps_its_name_when_it_changes(words, pull, listed):
    for word in ("red", "green"):
        shutil.copytree(words[word].source, "model", dirs_exist_ok=True)
        assert (pull("model:F16"), word_of("model:F16")) == ("model:F16", word)
    assert list(listed()) == ["model:F16"]


def test_a_folder_and_a_type_is_never_taken_for_a_hub_name(hub, words, pull):
    commit(hub, "y/ck", F16=words["green"])
    shutil.copytree(words["blue"].source, "y/ck")
    with pytest.raises(NotFoundError):
        word_of("y/ck:F16")
    assert word_of(pull("y/ck:F16")) == word_of("y/ck:F16") == word_of("./y/ck:f16") == "blue"


def test_a_pulled_type_wins_over_the_conversion_that_chat_made(hub, words, pull, glmtool):
    hub.repositories["o/j"] = {"main": words["red"].source}
    cached_conversion("o/j")
    pull("o/j:F32")
    hub.repositories["o/j"] = {"main": words["blue"].source}
    assert glmtool("chat", "o/j", "-p", "Hi", "-c", 512).stdout == f"{word_of('o/j')}\n" == "red\n"


@pytest.mark.parametrize("name", ["o/m:Q8_0", "red:F16"])
def test_pull_makes_a_damaged_file_again(hub, words, pull, listed, name):
    commit(hub, "o/m", Q8_0=words["red"])
    pull(name if "/" in name else f"{words['red'].source}:F16")
    os.truncate(listed()[name]["files"][0], 1000)
    assert pull(name) == name and word_of(name) == "red"


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: b"junk" + data[4:]])
def test_pull_with_no_type_renews_a_damaged_header(hub, words, pull, listed, damage):
    commit(hub, "o/m", Q8_0=words["red"])
    name = pull("o/m")
    path = Path(listed()[name]["files"][0])
    path.write_bytes(damage(whole := path.read_bytes()))
    assert (pull("o/m"), path.read_bytes()) == (name, whole)


def test_pull_leaves_a_users_file_in_the_place_of_a_download(hub, words, pull, listed, glmtool):
    commit(hub, "o/m", Q8_0=words["red"])
    name = pull("o/m")
    (path := Path(listed()[name]["files"][0])).unlink()
    path.write_text("mine")
    assert [glmtool("pull", each).returncode for each in ("o/m", name)] == [2, 2]
    assert path.read_text() == "mine"


def test_only_a_folder_with_a_checkpoint_hides_a_short_name(hub, words, pull):
    commit(hub, "unsloth/GLM-4-9B-0414-GGUF", Q8_0=words["red"])
    Path("glm-4-9b").mkdir()
    assert pull("glm-4-9b") == pull("glm-4-9b:Q8_0") and word_of("glm-4-9b") == "red"
    shutil.copytree(words["green"].source, "glm-4-9b", dirs_exist_ok=True)
    assert word_of(pull("glm-4-9b:F16")) == "green"


def test_rm_refuses_a_model_that_a_server_was_started_for(hub, words, pull, listed, glmtool):
    commit(hub, "o/m", Q8_0=words["red"])
    name = pull("o/m")
    file = Path(listed()[name]["files"][0]).resolve()
    with recorded(ServerRecord(url="http://127.0.0.1:1", files=[str(file)])):
        done = glmtool("rm", "-y", name)
    assert (done.returncode, "127.0.0.1:1" in done.stderr, file.exists()) == (2, True, True)
    with recorded(ServerRecord(url="http://127.0.0.1:1", files=[])):
        assert (glmtool("rm", "-y", name).returncode, file.exists()) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "named"), [(["pull", "o/m"], "GLMTOOL_CACHE"), (["fit", ""], "empty")]
)
def test_a_mistake_is_named_before_any_download(hub, words, glmtool, arguments, named):
    commit(hub, "o/m", Q8_0=words["red"])
    Path("cache").touch()
    done = glmtool(*arguments)
    assert (done.returncode, named in done.stderr, hub.downloads) == (2, True, [])


def test_a_conversion_with_damaged_weights_is_not_run(words, pull, listed):
    name = pull(f"{words['red'].source}:F16")
    for path in (Path(listed()[name]["files"][0]), own := cached_conversion(words["red"].source)):
        with_other_weights(path)
    assert word_of(cached_conversion(words["red"].source)) == "red" and own.exists()
    with pytest.raises(GlmtoolError) as refused:
        word_of(name)
    assert (refused.value.code, listed()[name]["state"]) == ("damaged", "damaged")


def test_a_checkpoint_of_the_same_size_and_time_is_converted_again(checkpoint):
    before = cached_conversion(checkpoint).read_bytes()
    with_other_weights(checkpoint / "model.safetensors")
    assert cached_conversion(checkpoint).read_bytes() != before


def test_two_that_want_one_conversion_share_it(checkpoint):
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(cached_conversion, [checkpoint] * 2))) == 1


@pytest.mark.parametrize("moved", ["entry", "blob", "conversion"])
def test_rm_removes_a_link_and_not_its_file(hub, words, pull, listed, glmtool, moved):
    commit(hub, "o/m", Q8_0=words["red"])
    name = pull(f"{words['red'].source}:F16" if moved == "conversion" else "o/m")
    link = Path(listed()[name]["files"][0])
    link = link.resolve() if moved == "blob" else link
    elsewhere = Path(shutil.copy(link, "other-disk.gguf")).absolute()
    link.unlink()
    link.symlink_to(elsewhere)
    assert glmtool("rm", "-y", name).returncode == 0
    assert elsewhere.exists() and not link.is_symlink() and not listed()


def test_rm_deletes_nothing_behind_a_link_to_a_folder(hub, words, pull, listed, glmtool):
    commit(hub, "o/m", Q8_0=words["red"])
    name = pull("o/m")
    snapshot = Path(listed()[name]["files"][0]).parent
    mine = Path(shutil.copytree(snapshot, "mine")).absolute()
    shutil.rmtree(snapshot)
    snapshot.symlink_to(mine)
    assert glmtool("rm", "-y", name).returncode == 2 and list(mine.iterdir())


def test_a_file_of_the_library_is_not_changed_in_place(checkpoint):
    with pytest.raises(GlmtoolError) as refused:
        edit(cached_conversion(checkpoint), in_place=True, values={"general.name": "New"})
    assert refused.value.code == "bad-option"


def test_list_shows_what_kills_left_and_rm_reclaims_it(
    hub, speaker, pull, listed, glmtool, tmp_path
):
    pull("someone/tiny-GGUF:Q8_0")
    first, _ = map(Path, listed()["someone/tiny-GGUF:Q8_0"]["files"])
    first.resolve().rename(f"{first.resolve()}.1a2b3c4d.incomplete")
    first.unlink()
    converted = cached_conversion(speaker.source)
    converted.rename(converted.with_name(abandoned_name(converted.name)))
    Path("text.txt").write_text("Hello Paris. " * 400)
    convert(speaker.source, "out.gguf", target_bpw=6, calibrate="text.txt", calibration_chunks=2)
    cache = tmp_path / "cache" / "prompts"
    glmtool("chat", speaker.path, "-p", "Hello there. " * 20, "--cache-dir", cache)
    (cache / "notes.txt").write_text("mine")
    leftovers = listed("leftovers")
    assert {"cache", "history", "unfinished", "work"} <= {
        name.partition(":")[0] for name in leftovers
    }
    assert all(name in glmtool("list").stdout for name in leftovers)
    assert glmtool("rm", "-y", *leftovers).returncode == 0
    left = [path for home in ("cache", "hf") for path in (tmp_path / home).rglob("*")]
    assert max(path.stat().st_size for path in left if path.is_file()) < 2000
    assert not listed("leftovers") and (cache / "notes.txt").exists()


def test_a_missing_gguf_is_not_found():
    with pytest.raises(GlmtoolError) as refused:
        word_of("absent.gguf")
    assert refused.value.code == "not-found"


def test_a_warning_comes_once_although_pull_plans_first(checkpoint, glmtool):
    (checkpoint / "generation_config.json").write_text('{"top_p": 7}')
    done = glmtool("pull", checkpoint)
    assert (done.returncode, done.stderr.count("top_p")) == (0, 1)
