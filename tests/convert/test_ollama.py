"""Ollama itself is the judge of the files that are written for it."""

import hashlib
import json
import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from glmtool.convert import convert
from glmtool.convert.read.from_gguf import gguf_content
from glmtool.convert.write.ollama import ollama_setup
from glmtool.model.model_file import open_whole_model
from glmtool.report import Reporter
from tests.support import dialects, peers
from tests.support.dialects import ARGUMENTS, DIALECTS, WEATHER

GLMS = [name for name in DIALECTS if "glm" in name.lower() and "/" not in name] + ["codegeex4"]
JSON_CALL = DIALECTS["Qwen3"].call
HI = {"role": "user", "content": "Hi"}


def test_convert_writes_a_modelfile_beside_the_model(checkpoint, glmtool, tmp_path):
    wanted = ["--outtype", "f16,q8_0", "--modelfile", "--ollama-template"]
    done = glmtool("convert", checkpoint, "-o", "out/", *wanted)
    *_, q8, modelfile = done.stdout.split()
    text = (tmp_path / modelfile).read_text()
    assert text.startswith(f'FROM "./{q8.removeprefix("out/")}"\nTEMPLATE """')
    assert 'PARAMETER stop "<|observation|>"' in text and "[gMASK]<sop><|user|>\n" in text
    again = glmtool("convert", checkpoint, "-o", "out/", "--outtype", "f32", "--modelfile")
    assert again.returncode == 2 and "out/Modelfile" in again.stderr
    assert not list(tmp_path.glob("out/*F32*"))


def test_a_modelfile_names_every_shard(checkpoint):
    done = convert(checkpoint, "out/", split_max_tensors=8, modelfile=True)
    lines = done.written[-1].read_text().splitlines()
    shards = [f'FROM "./{path.name}"' for path in done.files[0].shards]
    assert len(shards) > 1 and [line for line in lines if line.startswith("FROM")] == shards


@pytest.mark.parametrize(
    ("name", "is_needed"),
    [
        ("chatglm3", True),
        ("GLM-4.1V", True),
        ("glm-edge", False),  # it has no tools to lose
        ("GLM-5.3-Flash", False),
        ("Qwen3", False),
    ],
)
def test_only_a_template_that_loses_tools_is_put_in_go(speaker, name, is_needed):
    content = gguf_content(open_whole_model(speaker.path))
    content.metadata["tokenizer.chat_template"] = DIALECTS[name].source
    setup = ollama_setup(content, Reporter(), in_go=False)
    assert (setup.template is not None) == is_needed == ("TEMPLATE" in setup.modelfile(["a"]))


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    home, program = tmp_path_factory.mktemp("ollama"), peers.ollama()
    environment = os.environ | {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with (
        (home / "log").open("w") as log,
        subprocess.Popen([program, "serve"], env=environment, stdout=log, stderr=log) as server,
        httpx2.Client(base_url=f"http://{address}", timeout=120) as client,
    ):
        try:
            for _ in range(300):
                with suppress(httpx2.TransportError):
                    client.get("/")
                    break
                time.sleep(0.1)
            client.run = lambda *words: subprocess.run(
                [program, *words], env=environment, check=True, capture_output=True
            )
            yield client
        finally:
            server.terminate()


def install(ollama, path, route):
    """The Hub serves a template and parameters as the same layers that this request makes."""
    setup, name = (
        ollama_setup(gguf_content(open_whole_model(path)), Reporter(), in_go=True),
        path.parent.name,
    )
    if route == "Modelfile":
        path.with_name("Modelfile").write_text(setup.modelfile([path.name]))
        ollama.run("create", name, "-f", path.with_name("Modelfile"))
        return name
    digest = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    ollama.post(f"/api/blobs/{digest}", content=path.read_bytes()).raise_for_status()
    layers = {"template": setup.template, "parameters": json.loads(setup.params)}
    ollama.post(
        "/api/create", json={"model": name, "files": {path.name: digest}, **layers}
    ).raise_for_status()
    return name


def chat(ollama, model, messages, **more):
    options = {"temperature": 0, "repeat_penalty": 1, "num_predict": 80, "num_thread": 1}
    body = {"model": model, "messages": messages, "stream": False, "options": options, **more}
    answer = ollama.post("/api/chat", json=body).json()
    assert "error" not in answer, answer
    return answer


def prompt(ollama, model, messages, **more):
    return chat(ollama, model, messages, _debug_render_only=True, **more)["_debug_info"][
        "rendered_template"
    ]


@pytest.mark.peer
@pytest.mark.parametrize("route", ["Modelfile", "Hub"])
@pytest.mark.parametrize("name", GLMS)
def test_each_glm_chats_calls_and_stops(ollama, tmp_path, name, route):
    dialect = DIALECTS[name]
    has_parser = route == "Modelfile" and "<arg_key>" in dialect.call
    if has_parser:  # its prompt opens the thought
        dialect = dialect._replace(thought="Hm¦ so¦</think>")
    calling = dialect if has_parser else dialect._replace(call=JSON_CALL)
    config = {"stops": ["</answer>"]} if name == "GLM-4.1V" else {}
    answerer = install(
        ollama, dialects.speaker(tmp_path / "answerer", dialect, dialect.answering, **config), route
    )
    answer = chat(ollama, answerer, [HI])
    assert answer["message"]["content"].strip().removeprefix("<answer>") == "Sunny"
    assert answer["done_reason"] == "stop"
    assert answer["message"].get("thinking", "").strip() == ("Hm so" if dialect.thought else "")

    caller = install(ollama, dialects.speaker(tmp_path / "caller", calling, calling.calling), route)
    answer = chat(ollama, caller, [HI], tools=[WEATHER])
    (call,) = answer["message"]["tool_calls"]
    assert (call["function"]["name"], call["function"]["arguments"]) == ("weather", ARGUMENTS)
    assert answer["done_reason"] == "stop"
    history = [HI, answer["message"], {"role": "tool", "content": "Dry"}]
    assert all(
        word in prompt(ollama, caller, history, tools=[WEATHER])
        for word in ("forecast", "Paris", "Dry")
    )


@pytest.mark.peer
@pytest.mark.parametrize("name", [*GLMS, "Qwen3"])
def test_ollamas_prompts_are_transformers(ollama, tmp_path, name):
    from transformers.utils.chat_template_utils import render_jinja_template

    dialect = DIALECTS[name]
    model = install(
        ollama, dialects.speaker(tmp_path / "model", dialect, dialect.answering), "Modelfile"
    )
    turns = [
        HI,
        {"role": "assistant", "content": "Sunny"},
        {"role": "user", "content": "{{ So }}?"},
    ]
    histories = [turns, [{"role": "system", "content": "Be brief."}, *turns]]
    if "<arg_key>" in dialect.call:
        calls = [{"function": {"name": "weather", "arguments": ARGUMENTS}}]
        thought = dict.fromkeys(("thinking", "reasoning_content"), "Hm")
        results = [{"role": "tool", "content": text} for text in ("Dry", "Warm")]
        histories.append(
            [HI, {"role": "assistant", "content": "", "tool_calls": calls, **thought}, *results]
        )
    for history in histories:
        (expected,), _ = render_jinja_template(
            [history], chat_template=dialect.source, add_generation_prompt=True
        )
        assert prompt(ollama, model, history) in (expected, expected + "\n<think>")


@pytest.mark.peer
def test_which_architectures_it_loads(ollama, family):
    loads = {}
    for case in ("glm", "glm4", "4.1v", "ocr", "4.5", "4.5v", "4.7-flash", "5", "5.3-flash"):
        body = {
            "model": install(ollama, family(case).path, "Modelfile"),
            "prompt": "Hello",
            "stream": False,
            "options": {"num_predict": 2},
        }
        loads[case] = ollama.post("/api/generate", json=body).json().get("error")
    assert [case for case, error in loads.items() if error] == ["ocr", "5", "5.3-flash"]
