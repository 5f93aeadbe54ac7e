"""Each API says what was done about a loop, and raw or scored text is left alone."""

import pytest

from tests.chat.test_loops import AGAIN, END
from tests.conftest import Recorder
from tests.support import dialects
from tests.support.clients import HTTP, for_messages, message, respond, served
from tests.support.conversations import QUESTION

ASKED = {"model": "any", "temperature": 0, "max_tokens": 400}
WHOLE_AND_STREAMED = [(False, "went_back"), (True, "steered")]


@pytest.fixture(scope="module")
def log():
    return Recorder()


@pytest.fixture(scope="module")
def client(tmp_path_factory, log):
    then = {"<think>": "</think>¦Well¦.", ".": AGAIN}
    path = dialects.speaker(tmp_path_factory.mktemp("loops"), dialects.DIALECTS["own"], END, then)
    with served(path, log, context=4096) as client:
        yield client


def choice(client, stream=False, **fields):
    completion = client.chat.completions.create(
        messages=[QUESTION], stream=stream, **ASKED, **fields
    )
    return (list(completion)[-1] if stream else completion).choices[0]


@pytest.mark.parametrize(("streamed", "action"), WHOLE_AND_STREAMED)
def test_each_api_reports_it(client, streamed, action):
    if streamed:
        events = for_messages(client).messages.create(
            model="any", max_tokens=400, messages=[QUESTION], stream=True
        )
        from_messages = list(events)[-2]
    else:
        from_messages = message(client, [QUESTION], max_tokens=400)
    for ending in (choice(client, streamed), from_messages, respond(client, "Hi", streamed)):
        assert (ending.loops[0]["place"], ending.loops[0]["action"]) == ("answer", action)


def test_the_log_the_status_and_the_metrics(client, log):
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Noon"},
    ]
    client.chat.completions.create(messages=[QUESTION, *turn * 3], **ASKED)
    choice(client)  # its planning follows the other's line in the log
    assert any("same call" in line for line in log.notices)
    assert any("The answer looped" in line for line in log.notices)
    status, metrics = (HTTP.get(str(client.base_url.join(p))) for p in ("/status", "/metrics"))
    assert status.json()["recent"][0]["loops"][0]["action"] == "went_back"
    (line,) = (each for each in metrics.text.split("\n") if each.startswith("glmtool:loops_went"))
    assert float(line.split()[-1]) > 0


def test_what_is_left_alone(client):
    raw = client.completions.create(prompt="Well.", **ASKED).choices[0]
    off = choice(client, extra_body={"loop_guard": False})
    for untouched in (raw, off, choice(client, logprobs=True)):
        assert untouched.finish_reason == "length" and not hasattr(untouched, "loops")
