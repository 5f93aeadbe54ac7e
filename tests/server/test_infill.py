"""Filling in the middle, through /infill and `suffix`."""

import json

import openai
import pytest

from tests.conftest import Recorder
from tests.support import dialects
from tests.support.clients import HTTP, for_ollama, posted, served, status

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of completions

OWN = dialects.DIALECTS["own"]
FIM = "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|repo_name|> <|file_sep|>"
CODE = "<|code_prefix|> <|code_suffix|> <|code_middle|>"
BLOCK = "pass¦\n¦    ¦more¦\n¦out¦<|fim_suffix|>¦junk¦<|user|>"
GAP = {"input_prefix": "def f():\n", "input_suffix": "\nf()"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    dialect = OWN._replace(added=f"{OWN.added} {FIM}")
    path = dialects.speaker(tmp_path_factory.mktemp("infill"), dialect, BLOCK)
    with served(path, Recorder(), context=8192, parallel=1) as client:
        yield client


def infill(client, **fields):
    return posted(client, "/infill", **{**GAP, "temperature": 0, **fields})


def test_every_route_fills_the_same_gap(client):
    assert status(client)["models"][0]["infills"]
    answer = infill(client)
    assert answer["prompt"] == (
        "[gMASK]<sop><|repo_name|>myproject\n<|file_sep|>filename\n"
        "<|fim_prefix|>def f():\n<|fim_suffix|>\nf()<|fim_middle|>"
    )
    prefix, suffix = GAP.values()
    completion = client.completions.create(model="any", prompt=prefix, suffix=suffix)
    generated = for_ollama(client).generate("any", prefix, suffix)
    lines = HTTP.post(client.base_url.join("/infill"), json={**GAP, "stream": True}).text.split(
        "\n\n"
    )
    streamed = "".join(json.loads(line.removeprefix("data: "))["content"] for line in lines[:-1])
    texts = {answer["content"], completion.choices[0].text, generated.response, streamed}
    assert texts == {"pass\n    more\nout"}
    cached = completion.usage.prompt_tokens_details.cached_tokens
    assert cached + 1 == generated.prompt_eval_count == answer["tokens_evaluated"]


def test_the_users_code_stays_text(client):
    def count(text):
        extra = [{"filename": text, "text": text}]
        fields = {"input_prefix": text, "input_suffix": text, "prompt": text, "input_extra": extra}
        return infill(client, n_predict=0, **fields)["tokens_evaluated"]

    for marker in ("<|fim_middle|>", "<|user|>"):
        assert count(marker) - count("") == 5 * len(marker)


def test_what_llama_vim_sends(client):
    fields = {"samplers": ["top_k", "top_p", "infill"], "cache_prompt": True, "id_slot": 0}
    wanted = ["content", "timings/prompt_n", "truncated"]
    answer = infill(client, n_indent=2, t_max_predict_ms=60_000, response_fields=wanted, **fields)
    assert (list(answer), answer["content"]) == (wanted, "pass\n    more\n")
    assert infill(client, t_max_predict_ms=1e-9)["content"] == "pass"


@pytest.mark.parametrize("length", [100, 3000, 300_000])
def test_each_keystroke_reuses_the_cache_and_evicts_no_conversation(client, length):
    chat = {"model": "any", "messages": [{"role": "user", "content": "q" * 60}], "max_tokens": 1}
    client.chat.completions.create(**chat)
    code, extra = ("x = 1; y = 2\n" * length)[:length], [{"text": "import z\n" * 99}]
    answers = [
        infill(client, input_prefix=code + "z" * typed, input_extra=extra, n_predict=2)
        for typed in range(40)
    ]
    read = [answer["timings"]["prompt_n"] for answer in answers]
    assert read[0] > 100 and sum(count > 10 for count in read[1:]) <= 1
    assert answers[-1]["truncated"] == (length > 2000)
    assert code[-99:] + "z" * 39 in answers[-1]["prompt"]
    assert client.chat.completions.create(**chat).usage.prompt_tokens_details.cached_tokens > 60


@pytest.mark.parametrize("tokens", [CODE, ""], ids=["tokens", "text"])
def test_codegeex4_gets_its_own_prompt(serving, tmp_path, tokens):
    dialect = OWN._replace(added=f"{OWN.added} {tokens}", template="{# CodeGeeX #}" + OWN.template)
    client = serving(dialects.speaker(tmp_path / "speaker", dialect, "pass¦<|user|>"), context=2048)
    extra = [{"filename": "b.py", "text": "B = 1"}]
    answer = infill(client, prompt="  ", input_extra=extra, filename="a.py", language="Python")
    assert answer["prompt"] == (
        "[gMASK]<sop><|user|>\n###REFERENCE:\n###PATH:b.py\nB = 1\n"
        "###PATH:a.py\n###LANGUAGE:Python\n###MODE:BLOCK\n"
        "<|code_suffix|>\nf()<|code_prefix|>def f():\n  <|code_middle|><|assistant|>\n"
    )
    assert (answer["content"], answer["stop_type"]) == ("pass", "eos")


def test_a_model_without_the_tokens_takes_only_an_empty_suffix(shared):
    assert shared.completions.create(model="any", prompt="a", suffix="").choices[0].text
    with pytest.raises(openai.BadRequestError, match="middle"):
        shared.completions.create(model="any", prompt="a", suffix="b")
