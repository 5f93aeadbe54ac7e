"""Conversion and chat, against a stand-in for the Hub."""

import shutil
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from glmtool.convert import convert
from glmtool.release import check
from glmtool.report import (
    HubError,
    NeedsOptionError,
    UnsupportedError,
)
from tests.support import judges, synthetic, tiny_vocab
from tests.support.files import edit_json, write_json, write_safetensors

from .conftest import REPO


def planned(source):
    return [tensor.name for tensor in convert(source, dry_run=True).files[0].tensors]


def test_only_the_needed_files_are_fetched_and_only_once(hub, checkpoint, glmtool):
    for unneeded in ("pytorch_model.bin", "tokenizer.model", "modeling.py", "old.safetensors"):
        (checkpoint / unneeded).write_text("unneeded")
    for output in ("first.gguf", "second.gguf"):
        assert glmtool("convert", REPO, "-o", output).returncode == 0
    assert sorted(hub.downloads) == [
        *("chat_template.jinja", "config.json", "model.safetensors"),
        *("tokenizer.json", "tokenizer_config.json"),
    ]
    local = judges.tensors(convert(checkpoint, "local.gguf").files[0].path)
    for name, tensor in judges.tensors("first.gguf").items():
        assert tensor.data.tobytes() == local.pop(name).data.tobytes()
    assert not local


def test_a_dry_run_downloads_no_weights(hub):
    assert "blk.1.ffn_down.weight" in planned(REPO)
    assert "model.safetensors" not in hub.downloads


def test_the_architecture_is_checked_from_the_config_alone(hub, checkpoint):
    edit_json(checkpoint / "config.json", architectures=["BertModel"])
    with pytest.raises(UnsupportedError, match="BertModel"):
        convert(REPO)
    assert hub.downloads == ["config.json"]


def test_revision(hub, glmtool, tmp_path):
    hub.repositories[REPO]["v2"] = synthetic.checkpoint(tmp_path / "v2", num_hidden_layers=1)
    glmtool("convert", REPO, "--revision", "v2", "-o", "a.gguf")
    assert judges.metadata("a.gguf")["chatglm.block_count"] == 1
    with pytest.raises(HubError, match="'v3'"):
        convert(REPO, revision="v3")


def test_a_gated_repository_opens_with_a_token(hub, monkeypatch):
    hub.tokens[REPO] = "hf_test"
    with pytest.raises(HubError, match=f"{hub.url}/{REPO}.*HF_TOKEN"):
        convert(REPO)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert convert(REPO).written


def test_an_unknown_repository(hub, glmtool):
    run = glmtool("convert", "someone/else")
    assert run.returncode == 2
    assert "someone/else" in run.stderr and "HF_TOKEN" in run.stderr


def test_an_unreachable_hub_still_leaves_the_cache(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", hub.waits.append)  # huggingface_hub's own waits
    convert(REPO)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        unreachable = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(hub.url, unreachable)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", unreachable)
        with pytest.raises(HubError, match=unreachable):
            convert("someone/else")
        assert convert(REPO, force=True).written


def test_offline_uses_the_cache_or_names_what_it_lacks(hub, glmtool):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in glmtool("convert", REPO, env=offline).stderr
    convert(REPO, vocab_only=True)
    assert "model.safetensors" in glmtool("convert", REPO, env=offline).stderr
    convert(REPO)
    hub.repositories.clear()
    assert glmtool("convert", REPO, "--force", env=offline).returncode == 0


@pytest.fixture
def unlisted(hub, checkpoint, monkeypatch):
    """A snapshot as another program leaves it, with no listing, and the Hub out of reach."""
    cached = Path(constants.HF_HUB_CACHE, "models--" + REPO.replace("/", "--"))
    snapshot = shutil.copytree(checkpoint, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(snapshot.name)
    for name, text in (("generation_config.json", "{}"), ("README.md", "")):
        (snapshot / name).write_text(text)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return snapshot


@pytest.mark.parametrize(
    ("file", "option", "value"),
    [
        ("generation_config.json", "eog", ["<|user|>"]),
        ("chat_template.jinja", "chat_template", "t.jinja"),
        ("tokenizer_config.json", "tokenizer", "tiny-glm"),
        ("README.md", "metadata", "keys.json"),
    ],
)
def test_a_small_file_that_the_hub_may_have_must_be_supplied(unlisted, file, option, value):
    Path("t.jinja").write_text(tiny_vocab.TEMPLATE)
    write_json(Path("keys.json"), {"general.license": "mit"})
    assert convert(REPO, dry_run=True).files
    (unlisted / file).unlink()
    with pytest.raises(NeedsOptionError) as refusal:
        convert(REPO)
    assert "--" + option.replace("_", "-") in refusal.value.remedy
    assert str(unlisted) in refusal.value.remedy
    assert convert(REPO, "a.gguf", **{option: value}).written
    assert convert(unlisted, "b.gguf").written

    # transformers notes each file that the Hub did not have.
    write_json(unlisted.parents[1] / ".no_exist" / unlisted.name / file, "")
    assert convert(REPO, "c.gguf").written


def test_a_gguf_needs_no_listing(unlisted, checkpoint, reporter):
    convert(checkpoint, unlisted / "tiny-F32.gguf")
    (unlisted / "generation_config.json").unlink()
    report = check(f"{REPO}:F32", source=REPO, reporter=reporter)
    assert not report.findings and not reporter.warnings
    assert any("generation_config.json" in what for what in report.unchecked)


def test_a_pasted_link(hub, tmp_path):
    hub.repositories[REPO]["v2"] = synthetic.checkpoint(tmp_path / "v2", num_hidden_layers=1)
    links = {
        f"https://huggingface.co/{REPO}/?library=transformers": 2,
        f"hf.co/{REPO}/tree/v2": 1,
        f"{hub.url}/{REPO}/blob/v2/config.json": 1,
        f"hf://{REPO}@v2": 1,
    }
    for link, layers in links.items():
        assert sum("ffn_down" in name for name in planned(link)) == layers


def test_a_torch_file_is_planned_before_it_is_downloaded(hub, checkpoint):
    (checkpoint / "model.safetensors").unlink()
    tensors = {name: torch.tensor(array) for name, array in synthetic.random_tensors().items()}
    torch.save(tensors, checkpoint / "pytorch_model.bin")
    assert "blk.1.ffn_down.weight" in planned(REPO)
    assert "pytorch_model.bin" not in hub.downloads
    written = judges.tensors(convert(REPO).written[0])
    assert (written["output.weight"].data == tensors["lm_head.weight"].numpy()).all()


def test_an_adapter_on_the_hub_may_name_a_repository_but_no_folder(hub, checkpoint, glmtool):
    folder = hub.repositories.setdefault("someone/lora", {"main": checkpoint.with_name("lora")})[
        "main"
    ]
    write_json(folder / "adapter_config.json", {"peft_type": "LORA"})
    head = {"base_model.model.lm_head.weight": np.ones((320, 64), np.float32)}
    write_safetensors(folder / "adapter_model.safetensors", head)
    for base, status in ((str(checkpoint), 2), (REPO, 0)):
        edit_json(folder / "adapter_config.json", base_model_name_or_path=base)
        cache = {"HF_HOME": str(checkpoint.with_name(f"hf{status}"))}  # the commit stays the same
        assert glmtool("convert", "someone/lora", "-o", "a.gguf", env=cache).returncode == status
    assert (judges.tensors("a.gguf")["output.weight"].data == 1).all()


def test_a_gguf_is_chosen_by_its_type(hub, script, glmtool, tmp_path):
    (folder := tmp_path / "quants" / "Q8_0").mkdir(parents=True)
    script({("<|assistant|>",): ("Hello", "<|user|>")}).rename(folder / "tiny-Q8_0.gguf")
    for other in ("tiny-Q4_K_M.gguf", "mmproj-tiny-Q8_0.gguf"):
        (folder.parent / other).write_text("unneeded")
    hub.repositories["someone/quants"] = {"main": folder.parent}
    chat = ("chat", "someone/quants:q8_0", "-p", "Hi")
    assert glmtool(*chat, "--no-mmproj").stdout == "Hello\n"
    assert hub.downloads == ["tiny-Q8_0.gguf"]
    # The projector cannot be fetched offline, and then is damaged. Neither stops a chat.
    for env in ({"HF_HUB_OFFLINE": "1"}, {}):
        assert glmtool(*chat, env=env).stdout == "Hello\n"
    assert hub.downloads == ["tiny-Q8_0.gguf", "mmproj-tiny-Q8_0.gguf"]
    assert "tiny-Q8_0, tiny-Q4_K_M" in glmtool("serve", "someone/quants:Q4_K").stderr
