"""A conversation goes on with the weights that it had, or a warning names the difference."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest

from glmtool.model.model_file import open_whole_model
from tests.support.files import with_other_weights
from tests.support.hub import as_the_hub
from tests.support.seeing import noise


@pytest.fixture
def ask(glmtool):
    """Returns the answer, and the warnings."""

    def run(*arguments):
        done = glmtool("chat", *arguments, "-p", "Hi", "-n", 1, "--temp", 0, "--json")
        warnings = [line for line in done.stderr.splitlines() if line.startswith("warning")]
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["message"]["content"], "\n".join(warnings)

    return run


@pytest.fixture
def adapter(speaker):
    """It turns the head into its opposite, so that the answer is no longer Paris."""
    model = open_whole_model(speaker.path)
    head = model.lazy_tensors()["output.weight"]
    writer = gguf.GGUFWriter(path := Path("adapter.gguf"), model.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor("output.weight.lora_a", np.eye(head.shape[1], dtype=np.float32))
    writer.add_tensor("output.weight.lora_b", -head.read(0, head.shape[0]).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_an_adapter_keeps_its_scale_from_another_folder(ask, speaker, adapter, monkeypatch):
    adapted, _ = ask(speaker.path, "--lora-scaled", f"{adapter}:3")
    assert adapted != "Paris"
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert ask("--continue") == ask(speaker.path, "--continue") == (adapted, "")
    answer, warning = ask("--continue", "--no-history", "--lora-scaled", f"../{adapter}:0")
    assert answer == "Paris" and "adapter.gguf" in warning
    Path("..", adapter).unlink()
    answer, warning = ask("--continue")
    assert answer == "Paris" and "adapter.gguf" in warning


def test_the_same_file_answers_when_its_name_means_another(ask, speaker, tiny):
    shutil.copy(speaker.path, "first.gguf")
    (name := Path("current.gguf")).symlink_to("first.gguf")
    ask(name)
    name.unlink()
    name.symlink_to(tiny.path)
    assert ask("--continue") == ("Paris", "")
    answer, warning = ask(name, "--continue")
    assert answer != "Paris" and "first.gguf" in warning and str(tiny.path) in warning


def test_other_weights_of_the_same_size_and_time_are_named(ask, tiny):
    ask(path := Path(shutil.copy(tiny.path, "model.gguf")))
    with_other_weights(path)
    assert "model.gguf" in ask("--continue")[1]


def test_the_template_and_the_format_come_back(ask, glmtool, script):
    path = script({("<sop>", "Hello"): ("123",), ("<|assistant|>",): ("Paris",)})
    Path("t.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}<sop>{{ end }}")
    options = ["--chat-template-file", "t.jinja", "--chat-template-kwargs", '{"end": "Hello"}']
    assert ask(path, *options, "--format", "plain", "--save", "saved.json") == ("123", "")
    Path("t.jinja").unlink()
    done = glmtool("chat", "--continue", "-p", "Hi", "-n", 1)
    assert done.stdout == "123\n" and "format is plain" in done.stderr
    assert ask(path, "--messages", "saved.json") == ("Paris", "")


def test_a_named_projector_comes_back(ask, seer):
    noise(0).save("noise.png")
    shutil.copy(seer("4.5v").path, "model.gguf")
    shutil.copy(seer("4.5v").projector, "eyes.bin")
    ask("model.gguf", "--mmproj", "eyes.bin", "--image-max-tokens", 16)
    assert ask("--continue", "--image", "noise.png")[1] == ""
    assert "eyes.bin" in ask("--continue", "--no-mmproj")[1]


def test_a_revision_is_kept_even_when_the_hub_moves_it(ask, speaker, tiny, monkeypatch, tmp_path):
    for folder, model in (("speaks", speaker), ("other", tiny)):
        Path(folder).mkdir()
        shutil.copy(model.path, f"{folder}/m-F16.gguf")
    with as_the_hub(monkeypatch, tmp_path / "home") as hub:
        hub.repositories = {"me/m": {"main": tmp_path / "other", "v2": tmp_path / "speaks"}}
        ask("me/m:F16", "--revision", "v2")
        shutil.rmtree(tmp_path / "home")
        assert ask("--continue") == ("Paris", "")
        hub.repositories["me/m"]["v2"] = tmp_path / "other"
        assert ask("--continue") == ("Paris", "")
