"""pull, list and rm, against a stand-in for the Hub."""

import json
import shutil
from functools import partial
from pathlib import Path

import pexpect
import pytest

from glmtool.chat import Chat
from glmtool.convert import convert
from glmtool.convert.cache import ConversionCache
from glmtool.engine.capacity import Capacity
from glmtool.library import pulling
from glmtool.library.hub_gguf import label_of
from glmtool.library.listing import library
from glmtool.release import edit
from glmtool.report import LimitError, LlamaError
from tests.conftest import GLMTOOL
from tests.support.hub import as_the_hub


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory, speaker):
    folder = tmp_path_factory.mktemp("ggufs")
    convert(speaker.source, folder / "talk-{FTYPE}.gguf", outtype="f16,q4_0")
    convert(speaker.source, folder / "talk-Q8_0.gguf", outtype="q8_0", split_max_tensors=8)
    return folder


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path, speaker, ggufs):
    with as_the_hub(monkeypatch, tmp_path / "home") as hub:
        hub.repositories = {"me/talk-GGUF": {"main": ggufs}, "me/talk": {"main": speaker.source}}
        yield hub


def names():
    return [str(model.name) for model in library()]


def test_a_repository_gives_its_best_quantised_file_and_its_bare_name_then_runs_that(glmtool, hub):
    done = glmtool("pull", "me/talk-GGUF")
    assert done.stdout == "me/talk-GGUF:Q8_0\n" and "Taking Q8_0" in done.stderr
    (listed,) = json.loads(glmtool("list", "--json").stdout)["models"]
    assert len(listed["files"]) == len(hub.downloads) == 2
    assert "me/talk-GGUF:Q8_0" in glmtool("list").stdout
    hub.repositories.clear()
    assert glmtool("chat", "me/talk-GGUF", "-p", "Hi").stdout == "Paris\n"


def test_a_short_name_stands_for_its_repository_in_every_verb(glmtool, hub, ggufs):
    hub.repositories[repository := "unsloth/GLM-4.7-Flash-GGUF"] = {"main": ggufs}
    assert repository in glmtool("inspect", "glm-4.7-flash:q4_0").stderr and not names()
    assert glmtool("chat", "GLM-4.7-Flash", "-p", "Hi").stdout == "Paris\n"
    assert glmtool("pull", "glm-4.7-flash:q4_0").stdout == f"{repository}:Q4_0\n"
    assert glmtool("rm", "-y", "glm-4.7-flash").returncode == 0
    assert names() == [f"{repository}:Q4_0"]
    Path("glm-4.7-flash").write_text("mine")
    assert glmtool("inspect", "glm-4.7-flash").returncode == 2


def test_a_checkpoint_is_converted_to_each_type_without_keeping_its_weights(glmtool, hub):
    for kind in ("q4_0", "Q8_0"):
        assert glmtool("pull", f"me/talk:{kind}").stdout == f"me/talk:{kind.upper()}\n"
    assert "model.safetensors" not in hub.downloads
    assert glmtool("chat", "me/talk", "-p", "Hi").stdout == "Paris\n"
    assert names() == ["me/talk:F16", "me/talk:Q4_0", "me/talk:Q8_0"]
    assert "could be me/talk:F16" in glmtool("inspect", "talk").stderr


def test_every_verb_takes_a_listed_name(glmtool, speaker):
    shutil.copytree(speaker.source, "mine")
    assert glmtool("pull", "mine:f16").stdout == "mine:F16\n"
    assert glmtool("pull", "me/talk:q8_0").returncode == 0
    Path("text.txt").write_text("Hello Paris. " * 200)
    short = "-c 64 --chunks 2"
    for line in (
        "inspect talk",
        "check me/talk:Q8_0",
        "diff talk:q8_0 me/talk:q8_0",
        "edit talk --set general.name=New -o edited.gguf",
        "repair talk --dry-run",
        "quantize mine:F16 q4.gguf q4_0",
        "split talk --split-max-tensors 8 -o part.gguf",
        f"imatrix mine:F16 -f text.txt {short}",
        f"verify talk --baseline mine:F16 {short}",
        f"release mine:F16 out --outtype q8_0 {short} --dry-run",
        "chat talk -md mine:F16 -p Hi",
    ):
        done = glmtool(*line.split())
        assert done.returncode == 0, (line, done.stderr)
    assert "Did you mean me/talk:Q8_0?" in glmtool("chat", "tallk", "-p", "Hi").stderr
    assert "in place" in glmtool("edit", "talk", "--set", "general.name=x", "--in-place").stderr


def test_rm_asks_and_touches_only_what_is_listed(glmtool, tmp_path):
    for name in ("me/talk-GGUF:q8_0", "me/talk-GGUF:q4_0", "me/talk:q4_0"):
        glmtool("pull", name)
    Path("own.gguf").write_text("mine")
    files = lambda: {p for p in tmp_path.rglob("*") if p.is_file() and ".locks" not in p.parts}  # noqa: E731
    before = files()
    assert "--yes" in glmtool("rm", "talk").stderr
    assert "has no model" in glmtool("rm", "-y", "talk", "own.gguf").stderr
    assert "could be" in glmtool("rm", "-y", "talk-GGUF").stderr
    child = pexpect.spawn(str(GLMTOOL), ["rm", "talk", "talk-GGUF:Q8_0"], encoding="utf-8")
    for answer in ("", "y"):
        child.expect(r"\[y/N\]")
        assert files() == before
        child.sendline(answer)
    child.expect(pexpect.EOF)
    assert names() == ["me/talk-GGUF:Q4_0", "me/talk:Q4_0"]
    assert len(before - files()) == 4  # two shards, each a link and its bytes
    assert glmtool("rm", "--yes", *names()).returncode == 0
    assert "empty" in glmtool("list").stderr and Path("own.gguf").exists()


def test_a_dry_run_names_the_choice_and_fetches_no_weights(glmtool, hub):
    for name, choice in (("me/talk-GGUF", "me/talk-GGUF:Q8_0"), ("me/talk:q4_0", "me/talk:Q4_0")):
        assert glmtool("pull", name, "--dry-run", "-c", 512).stdout == f"{choice}\n"
    assert not names() and not [
        file for file in hub.downloads if file.endswith((".gguf", ".safetensors"))
    ]


def test_a_file_that_cannot_load_is_refused_or_passed_over(hub, ggufs, tmp_path, reporter):
    folder = hub.repositories["me/talk-GGUF"]["main"] = shutil.copytree(ggufs, tmp_path / "odd")
    for shard in folder.glob("*Q8_0*"):
        shard.unlink()
    edit(folder / "talk-F16.gguf", folder / "talk-Q8_0.gguf", values={"general.architecture": "x"})
    shutil.copy(folder / "talk-Q4_0.gguf", folder / "talk-Q4_K_M.gguf")
    with pytest.raises(LlamaError, match=r"me/talk-GGUF/talk-Q8_0\.gguf"):
        pulling.pull_model("me/talk-GGUF:Q8_0", ConversionCache(reporter), reporter)
    assert pulling.pull_model("me/talk-GGUF", ConversionCache(reporter), reporter)
    assert hub.downloads == ["talk-Q4_K_M.gguf"]


def test_a_type_must_fit_with_the_context_unless_it_is_named(monkeypatch, reporter):
    pull = partial(pulling.pull_model, converter=ConversionCache(reporter), reporter=reporter)
    monkeypatch.setattr(pulling, "capacity", lambda _: Capacity([], 10**8))
    with pytest.raises(LimitError, match="me/talk-GGUF:Q8_0"):
        pull("me/talk-GGUF", context=1 << 20)
    assert str(pull("me/talk-GGUF:q4_0", context=1 << 20).name) == "me/talk-GGUF:Q4_0"
    assert pull("me/talk", context=512).name.origin == "me/talk"


def test_fit_marks_what_pull_takes_and_its_context_loads(glmtool, hub):
    rows = json.loads(glmtool("fit", "me/talk-GGUF", "--json").stdout)["models"]
    assert [row["type"] for row in rows] == ["F16", "Q8_0", "Q4_0"] and not hub.downloads
    (chosen,) = (row for row in rows if row["is_chosen"])
    assert glmtool("pull", "me/talk-GGUF").stdout == f"{chosen['name']}\n"
    (model,) = library()
    assert chosen["size"] == model.stored.size and chosen["tokens_per_second"] > 0
    with Chat(model.path) as chat:
        assert chat.context_size == chosen["context"]


def test_a_label_names_one_file():
    stems = ["m-Q4_K_M", "m-UD-Q4_K_M", "a.Q8_0", "b.Q8_0", "Q6_K/m-Q6_K", "model"]
    labels = [label_of(stem, [f"{each}.gguf" for each in stems]) for stem in stems]
    assert labels == ["Q4_K_M", "UD-Q4_K_M", "a.Q8_0", "b.Q8_0", "Q6_K", "model"]
