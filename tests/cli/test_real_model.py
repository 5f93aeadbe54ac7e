"""The one model with real weights. It is downloaded once, into huggingface_hub's cache."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import transformers

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.report import GlmtoolError
from tests.support import judges, reference
from tests.support.clients import served

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def f32(tmp_path_factory):
    try:
        path = convert(MODEL, tmp_path_factory.mktemp("smollm"), outtype="f32").files[0].path
    except GlmtoolError as error:
        if not any(cause in str(error) for cause in ("Cannot reach", "OFFLINE", "Hub answered")):
            raise
        pytest.skip(str(error))
    yield path
    path.unlink()


def test_the_command_in_the_readme(f32, glmtool):
    run = glmtool("chat", MODEL, "-p", QUESTION, "--temp", 0)
    assert run.returncode == 0
    assert "Paris" in run.stdout


def test_ids_logits_and_the_greedy_reply_are_transformers(f32):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    expected_ids = [tokenizer.encode(text) for text in judges.TEXTS]
    assert judges.token_ids(f32, judges.TEXTS, add_bos=True) == expected_ids

    messages = [{"role": "user", "content": QUESTION}]
    with Chat(f32) as chat:
        reply = chat.reply(messages, sampling=Sampling(temperature=0), max_tokens=100)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    written = [*tokenizer.encode(reply.content), reply.stop_token]
    ids = prompt + written + expected_ids[1]
    expected = reference.logits(reference.loaded(MODEL), ids)
    assert reply.usage.prompt_tokens == len(prompt)
    assert expected[len(prompt) - 1 :][: len(written)].argmax(axis=1).tolist() == written
    error = judges.error(judges.logits(f32, ids), expected)
    print(f"error {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("seeds", [4, pytest.param(50, marks=pytest.mark.exhaustive)])
def test_a_nested_schema_holds_for_any_seed(f32, reporter, seeds):
    text = {"type": "string", "maxLength": 16}
    closed = {"type": "object", "additionalProperties": False}
    age = {"type": "integer", "minimum": 0, "maximum": 120}
    pet = {**closed, "properties": {"name": text, "kind": {"enum": ["cat", "dog"]}}}
    pets = {"type": "array", "items": {**pet, "required": ["name", "kind"]}, "maxItems": 2}
    schema = {**closed, "properties": {"age": age, "pets": pets}, "required": ["age", "pets"]}
    messages = [{"role": "user", "content": "Invent a person with pets, in JSON."}]

    def answer(seed):
        options = {"seed": seed, "temperature": 1, "extra_body": {"json_schema": schema}}
        completion = client.chat.completions.create(model="any", messages=messages, **options)
        return completion.choices[0].message.content

    # In one batch, the weights are read once for all the replies.
    path = convert(MODEL, outtype="q8_0").files[0].path
    with (
        served(path, reporter, context=4096, parallel=seeds) as client,
        ThreadPoolExecutor(seeds) as pool,
    ):
        answers = list(pool.map(answer, range(seeds)))
    for each in answers:
        jsonschema.validate(json.loads(each), schema)
    assert len(set(answers)) > seeds // 2
