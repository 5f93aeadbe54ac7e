"""The config file as people write and save it, and the folders that it adds to the library."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from glmtool.cli.main import build_app
from glmtool.library import list_models, remove
from glmtool.library.config.keys import server_keys, setting_keys
from glmtool.library.config.reading import read_config
from glmtool.library.listing import find_model, library
from glmtool.library.resolve import find_here
from glmtool.options.declare import call_with
from glmtool.options.running import ModelSettings, ServerOptions
from glmtool.report import GlmtoolError
from glmtool.server import serve
from tests.conftest import GLMTOOL
from tests.support.files import write_config
from tests.support.hub import as_the_hub
from tests.support.real import ROOT
from tests.support.words import commit, word_of

CLEAN = '''version = 1
models-max = 2
top-k = 20
[models."glm-4.7"]
model = "owner/repo:Q4_K_M"
ctx-size = 65536
system = """
One.
Two."""
'''
DOCS = (ROOT / "docs/serve.md").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("ctx-size", "ctx_size").replace("top-k", "Top_K").encode(),
    ],
    ids=["mark", "UTF-16", "CRLF", "CR", "spelling"],
)
def test_a_file_reads_the_same_however_it_is_saved(saved):
    Path("saved.toml").write_bytes(saved)
    assert read_config(Path("saved.toml")) == read_config(write_config(CLEAN))
    (model,) = read_config().models
    assert model.values == {"models_max": 2, "top_k": 20, "context": 65536, "system": "One.\nTwo."}


def test_every_long_flag_of_serve_is_a_key():
    options = get_command(build_app(["serve"])).commands["serve"].params
    flags = {name for option in options for name in (*option.opts, *option.secondary_opts)}
    others = {"model", "alias", "revision", "config", "debug"}
    assert {f[2:] for f in flags if f[:2] == "--"} == {*server_keys(), *setting_keys(), *others}


def test_values_mean_what_they_do_after_their_flags():
    config = write_config("""
        [models.a]
        no-think = true
        no-mmap = true
        flash-attn = false
        tensor-split = [3, 1]
        reasoning-budget = -1
        keep-alive = 90
        temp = 1
        lora-scaled = "style.gguf:0.5"
        cache-dir = "kept"
        model-draft = "owner/small:Q8_0"
        chat-template-kwargs = { tone = "dry" }
    """)
    (model,) = read_config().models
    own = call_with(ModelSettings, model.values)
    hardware, options = own.devices.hardware, own.options
    assert (model.model, own.thinking.enabled, own.thinking.budget) == ("a", False, None)
    assert (hardware.mmap, hardware.flash_attention, hardware.tensor_split) == (
        False,
        False,
        (3, 1),
    )
    assert (own.serving.idle_seconds(stays=True), own.template_arguments) == (90, {"tone": "dry"})
    assert options.adapters == [(str(config.parent / "style.gguf"), 0.5)]
    assert (options.cache_dir, options.draft_model) == (config.parent / "kept", "owner/small:Q8_0")


@pytest.mark.parametrize(
    ("last_lines", "named"),
    [
        ("ctx-sise = 1", "Did you mean ctx-size?"),
        ("num_ctx = 1", "Did you mean ctx-size?"),
        ('lora = "a\\u0000"', "NUL"),
        ("mmap = false", "Did you mean no-mmap?"),
        ("temp = '0.5'", "must be a number"),
        ("top-k = 1.5", "must be a whole number"),
        ("top-p = 7", "between 0 and 1"),
        ("keep-alive = 'soon'", "soon"),
        ("format = 'odd'", "odd"),
        ("chat-template-file = 'absent.jinja'", "absent.jinja"),
        ("mmproj = '~no-such-user/a.gguf'", "not a path"),
        ("port = 1", "whole server"),
        ("ctx_size = 1", "same option"),
        ("[models.glm-4.5]", '[models."glm-4.5"]'),
        ("[defaults]", "above the first table"),
        ("alias = 'B'\n[models.b]", "both called 'b'"),
        ("default = true\n[models]\nb = { default = true }", "both the default"),
    ],
)
def test_a_mistake_is_refused_with_its_line(last_lines, named):
    text = f"# {last_lines.splitlines()[-1]}\n{CLEAN}{last_lines}"
    with pytest.raises(GlmtoolError) as refused:
        read_config(path := write_config(text))
    assert f"{path}, line {len(text.splitlines())}: " in str(refused.value)
    assert named in str(refused.value)


@pytest.mark.parametrize(
    ("text", "code"),
    [("version = 2", "unsupported"), ("lora = 'a.gguf'", "bad-input"), ("models = 1", "bad-input")],
)
def test_a_file_that_cannot_be_meant_is_refused(text, code):
    with pytest.raises(GlmtoolError) as refused:
        read_config(write_config(text))
    assert refused.value.code == code


def test_the_documented_file_is_read():
    (text,) = re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL)
    assert read_config(write_config(text)).default.name == "glm"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_documented_unit():
    (unit,) = re.findall(r"```ini\n(.*?)```", DOCS, re.DOTALL)
    Path("glmtool.service").write_text(unit.replace("%h/.local/bin/glmtool", str(GLMTOOL)))
    line = ["systemd-analyze", "verify", "./glmtool.service"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (done.returncode, "glmtool.service" in done.stderr) == (0, False), done.stderr


def test_a_folder_joins_the_library_and_nothing_in_it_is_deleted(glmtool, words, monkeypatch):
    for place, word in {"a/Talk-GGUF": "red", "b/Talk-GGUF": "green"}.items():
        (folder := Path("theirs", place)).mkdir(parents=True)
        shutil.copy(words[word].path, folder / "Talk-Q8_0.gguf")
        (folder / "mmproj-F16.gguf").touch()
        (folder / "Big-00001-of-00002.gguf").touch()
    folders = "models-dir = ['../../theirs', '../../theirs/a', 'absent']"
    write_config(f"{folders}\nmisspelt = 1")
    before = sorted(Path("theirs").rglob("*"))
    with as_the_hub(monkeypatch, Path("home").absolute()) as hub:
        first, second = (str(model.name) for model in library())
        assert first == "Talk:Q8_0" and second.startswith("Talk@")
        write_config(folders)  # `Chat` reads the whole file
        assert [word_of(name) for name in ("talk", "Talk-Q8_0", second)] == ["red", "red", "green"]
        assert glmtool("list").stdout.count("your folder") == 2
        refused = glmtool("rm", "--yes", "talk")
        assert (refused.returncode, "never deletes" in refused.stderr) == (2, True)

        commit(hub, "me/talk", Q8_0=words["blue"])
        assert glmtool("pull", "me/talk:Q8_0").returncode == 0
        assert find_model(first, library()).is_users_own
        assert glmtool("rm", "--yes", "me/talk").returncode == 0
    assert sorted(Path("theirs").rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "llama3.2"], "glmtool chat"),
        (["show", "x"], "glmtool inspect"),
        (["pull", "qwen3:8b"], "Hugging Face"),
        (["chat", "llama3.2", "-p", "Hi"], "Hugging Face"),
    ],
)
def test_ollamas_verbs_and_names_say_what_to_use(glmtool, monkeypatch, arguments, named):
    with as_the_hub(monkeypatch, Path("home").absolute()):
        done = glmtool(*arguments)
    assert (done.returncode, named in done.stderr) == (2, True)


@pytest.mark.parametrize("value", ["12345", "['12345']"])
def test_a_wrong_key_is_not_printed(value):
    for use in (
        lambda: read_config(write_config(f"api-key = {value}")),
        lambda: serve([], port=0, api_key=12345),
    ):
        with pytest.raises(GlmtoolError) as refused:
            use()
        assert "12345" not in str(refused.value)


def test_a_nul_is_refused():
    for text in ('models-dir = "a\\u0000"', '[models."a\\u0000"]'):
        with pytest.raises(GlmtoolError, match="NUL"):
            read_config(write_config(text))
    with pytest.raises(GlmtoolError, match="NUL"):
        ServerOptions(models_dirs=[Path("a\0")])


@pytest.fixture
def theirs(words, monkeypatch):
    """Two folders have joined the library, and the one on the disk has Talk.gguf."""
    for folder in ("disk", "theirs"):
        Path(folder).mkdir()
    shutil.copy(words["red"].path, "disk/Talk.gguf")
    write_config("models-dir = ['../../disk', '../../theirs']")
    with as_the_hub(monkeypatch, Path("home").absolute()):
        yield Path("theirs")


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_a_name_waits_for_its_disk_until_it_is_removed(theirs, words, glmtool, leaves_mount_point):
    shutil.copy(words["blue"].path, theirs / "Talk.gguf")
    _, second = (model.name for model in list_models().models)
    shutil.copy(words["green"].path, theirs / "Other.gguf")
    for name in ("Other", second):
        Path("disk").rename("away")
        if leaves_mount_point:
            Path("disk").mkdir()
        shutil.copy(words["green"].path, third := theirs / "talk.gguf")
        assert "is not there" in glmtool("chat", "talk", "-p", "Hi").stderr
        assert word_of(name) and "glmtool rm Talk" in glmtool("list").stderr
        third.unlink()
        Path("away").replace("disk")
        assert word_of("talk") == "red"
    shutil.rmtree("disk")
    remove("Talk")
    assert word_of("Talk") == word_of(second) == "blue"


def test_list_shows_what_is_wrong_in_a_folder(theirs, words, glmtool):
    (theirs / "cut.gguf").write_bytes(words["red"].path.read_bytes()[:-100])
    (theirs / "empty.gguf").touch()
    (theirs / "dead.gguf").symlink_to("nowhere")
    os.mkfifo(theirs / "pipe.gguf")
    states = {model.name: model.state for model in list_models().models}
    assert states == dict.fromkeys(["cut", "dead", "empty", "pipe"], "damaged") | {"Talk": "ok"}
    shutil.rmtree("disk")
    listed, refused = glmtool("list"), glmtool("chat", "cut", "-p", "Hi")
    assert "disk is not a folder" in listed.stderr and refused.returncode
    assert "glmtool pull" not in refused.stderr and "pull" not in listed.stdout


def test_a_change_in_place_needs_the_files_path(theirs, glmtool):
    refused = glmtool("edit", "talk", "--set", "general.name=x", "--in-place")
    assert "disk/Talk.gguf" in refused.stderr and "not a file of your own" not in refused.stderr


@pytest.mark.parametrize(
    ("name", "can_be_pulled"),
    [("owner/repo", True), ("glm-4.7-flash", True), ("typo", False), ("/no/such:Q8_0", False)],
)
def test_pull_is_advised_only_where_it_can_help(name, can_be_pulled):
    with pytest.raises(GlmtoolError) as refused:
        find_here(name, [])
    assert ("glmtool pull" in str(refused.value)) == can_be_pulled
