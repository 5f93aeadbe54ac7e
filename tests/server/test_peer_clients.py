"""Real weights behind real clients: a tool loop, and lm-evaluation-harness."""

import json
import os
import subprocess

import numpy as np
import pytest
import transformers
from scipy.special import log_softmax

from glmtool.convert import convert
from tests.support import peers, reference
from tests.support.clients import served
from tests.support.conversations import result
from tests.support.files import write_json

from .test_tool_loops import complete

pytestmark = pytest.mark.peer

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B"))


def tool(name, description, key):
    parameters = {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Get the current weather in a city.", "city"),
    tool("read_file", "Read a text file.", "path"),
]
ERRANDS = [
    ("What is the weather in Oslo right now?", "get_weather", "Oslo", "Snow, -7 degrees", "7"),
    ("Read notes.txt and tell me the code in it.", "read_file", "notes.txt", "Code: 4711", "4711"),
]


def test_smollm2_finishes_a_tool_loop(reporter):
    with served(
        convert(LARGE, outtype="q8_0").files[0].path, reporter, context=4096, threads=None
    ) as client:
        for question, name, value, outcome, fact in ERRANDS:
            history, options = (
                [{"role": "user", "content": question}],
                {"tools": TOOLS, "max_tokens": 99},
            )
            message = complete(client, history, **options).choices[0].message
            (call,) = message.tool_calls
            assert (call.function.name, *json.loads(call.function.arguments).values()) == (
                name,
                value,
            )
            history += [message.model_dump(), result(call.id, outcome)]
            (last,) = complete(client, history, streamed=True, **options).choices
            print(last.message.content)
            assert (last.finish_reason, fact in last.message.content) == ("stop", True)


QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Paris", "a kind of cheese", "Berlin"]},
    {"text": "Water freezes at zero degrees", "choices": ["Celsius.", "of latitude", "höher"]},
    {"text": "def add(a, b):\n    return", "choices": ["a + b", "a - b", "None  # 没有"]},
    {"text": "Bees make", "choices": ["honey and wax", "cars", "the weather change"]},
]


def test_lm_evaluation_harness_scores_as_transformers_does(reporter, tmp_path):
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    write_json(tmp_path / "own.yaml", task)
    with served(convert(SMALL, outtype="f32").files[0].path, reporter, context=2048) as client:
        model = f"model={SMALL},base_url={client.base_url}completions,tokenizer_backend=huggingface"
        command = [peers.harness(), "--model", "local-completions", "--model_args", model]
        command += ["--tasks", "own", "--include_path", ".", "--batch_size", "4"]
        command += ["--log_samples", "--output_path", "scores"]
        subprocess.run(command, check=True, env=os.environ | {"HF_DATASETS_CACHE": "datasets"})

    tokenizer, judge = transformers.AutoTokenizer.from_pretrained(SMALL), reference.loaded(SMALL)
    (samples,), errors = tmp_path.glob("scores/*/samples_own_*.jsonl"), []
    for sample in map(json.loads, samples.read_text().splitlines()):
        text, choices = sample["doc"]["text"], sample["doc"]["choices"]
        for choice, (score, _) in zip(choices, sample["filtered_resps"], strict=True):
            ids, start = tokenizer.encode(f"{text} {choice}"), len(tokenizer.encode(text))
            rows = log_softmax(reference.logits(judge, ids), axis=-1)[start - 1 : -1]
            expected = rows[np.arange(len(rows)), ids[start:]].sum()
            errors.append(abs(float(score) - expected) / len(rows))
    print(f"at most {max(errors):.4f} nats a token")
    assert len(errors) == 12
    assert max(errors) < 0.01
