"""Embeddings and infill beside transformers and llama-server, and Ollama's JavaScript client."""

import json
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import transformers

from glmtool.convert import convert
from tests.support import dialects, peers
from tests.support.clients import HTTP, posted
from tests.support.conversations import QUESTION
from tests.support.embedding import minilm, unit
from tests.support.real import ROOT
from tests.support.seeing import in_base64, noise

pytestmark = pytest.mark.peer

TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    "Crème brûlée costs 4,50 € — 巴黎 is lovely!",
    "def add(a, b):\n\treturn a + b  # TODO",
    "A long passage about lighthouses and their keepers. " * 45,
]


def test_minilm_gives_transformers_vectors(serving, tmp_path):
    import torch

    path, source = minilm(tmp_path, peers.source("convert_hf_to_gguf.py"))
    answer = serving(path, threads=None).embeddings.create(model="any", input=TEXTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source)
    cosines, tokens = [], 0
    for text, ours in zip(TEXTS, answer.data, strict=True):
        with torch.no_grad():
            (states,) = model(**tokenizer(text, return_tensors="pt")).last_hidden_state.numpy()
        cosines.append(unit(states.mean(0)) @ ours.embedding)
        tokens += len(states)
    print(f"The least cosine is {min(cosines):.6f}.")
    assert min(cosines) > 0.999 and answer.usage.prompt_tokens == tokens


def test_granites_infill_prompt_is_llama_servers(serving, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "lib")
    running = import_module("benchmarks.measure").running
    path = convert("ibm-granite/granite-3.1-1b-a400m-instruct", outtype="q8_0").files[0].path
    gap = {"input_prefix": "def add(a, b):\n", "input_suffix": "\n\nprint(add(1, 2))  # 你好\n"}
    extra = [{"filename": "a.py", "text": "import os\n"}, {"text": "MARK = '<fim_middle>'"}]
    bodies = [gap, {**gap, "prompt": "    ret", "input_extra": extra}]
    bodies += [{"input_prefix": "s = '<fim_suffix>'\n", "input_suffix": "x = 1\n" * 200}]
    bodies = [{**body, "n_predict": 4, "temperature": 0} for body in bodies]
    client = serving(path, context=4096, threads=None)
    ours = [posted(client, "/infill", **body) for body in bodies]
    with running([peers.program("llama-server"), "-m", path, "-c", "4096", "-np", "1"]) as (url, _):
        theirs = [HTTP.post(f"{url}/infill", json=body, timeout=600).json() for body in bodies]
    for field in ("prompt", "tokens_evaluated"):
        assert [each[field] for each in ours] == [each[field] for each in theirs]
    assert ours[0]["content"] == theirs[0]["content"]


def test_ollamas_javascript_client(serving, seer, bert, tmp_path):
    own = dialects.DIALECTS["own"]
    then = {
        "</think>": "Sun¦ny¦<|user|>",
        "?¦<|assistant|>¦<think>": own.calling.replace("</think>", "</think>¦Wait"),
    }
    talk = dialects.speaker(tmp_path / "talk", own, own.answering, then)
    paths, names = [talk, seer("4.5v").path, bert.path], ["talk", "see", "bert"]
    client = serving(paths, alias=names, context=4096, api_key="secret")
    schema = {"properties": {"a": {"const": 7}}, "required": ["a"], "additionalProperties": False}
    given = {"tools": [dialects.WEATHER], "question": QUESTION, "image": in_base64(noise(0))}
    given["format"] = {"type": "object", **schema}
    script = Path(__file__).with_name("ollama_client.mjs")
    line = ["node", script, peers.from_npm("ollama"), client.base_url.join("/"), json.dumps(given)]
    printed = json.loads(subprocess.check_output(list(map(str, line))))

    assert printed["names"] == names and len(printed["results"]) == 2
    np.testing.assert_allclose(printed["embeddings"], [unit(bert.states("a b").mean(0))], atol=2e-3)
    for each in printed["results"]:
        (call,) = (call["function"] for call in each["calling"]["tool_calls"])
        assert (call["name"], call["arguments"]) == ("weather", dialects.ARGUMENTS)
        assert (each["calling"]["thinking"], each["answering"]["content"]) == ("Hm so", "Sunny")
        assert json.loads(each["shaped"]["content"]) == {"a": 7}
        assert each["counts"][1] - each["counts"][0] == 20 + 2  # the image's rows and its markers
