"""The built-in texts: their domains, their prefix, and that they have nothing in common."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from glmtool.measure.builtin_text import HELD_OUT_DOMAINS, calibration_chunks, held_out_chunks
from glmtool.measure.encoding import open_encoder
from glmtool.measure.overlap import overlaps
from glmtool.measure.texts import read_builtin
from glmtool.model.model_file import open_whole_model
from tests.support import published, real, tiny_vocab

NAMES = sorted(
    path.name.removesuffix(".toml")
    for path in files("glmtool.measure.texts").iterdir()
    if path.name.endswith(".toml")
)


def with_template(tiny, template):
    return open_whole_model(
        published.copy(tiny.path, Path("a.gguf"), {published.TEMPLATE: template})
    )


def spelled(chunks):
    pieces = [*tiny_vocab.PIECES, *map(str.encode, tiny_vocab.SPECIAL)]
    return b"".join(pieces[token] for token in chunks.ravel()).decode(errors="replace")


def passages(name):
    conversations, text = read_builtin(name)
    messages = [message for each in conversations for message in each.messages]
    said = (m.get(key, "") for m in messages for key in ("content", "reasoning_content"))
    return " ".join(" ".join([text, *said]).split())


def test_no_passage_is_both_calibrated_and_measured_on():
    def windows(prefix):
        texts = [passages(name) for name in NAMES if name.startswith(prefix)]
        return {text[at : at + 80] for text in texts for at in range(len(text) - 80)}

    held_out, calibration = windows("held-out"), windows("calibration")
    assert held_out and calibration and not held_out & calibration


@pytest.mark.parametrize("name", [name for name in NAMES if "tools" in name])
def test_every_call_fits_an_offered_tool_and_has_its_result(name):
    from jsonschema import validate

    for where, messages, tools in read_builtin(name).dialogues:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        calls = [call for message in messages for call in message.get("tool_calls", [])]
        for function in (call["function"] for call in calls):
            closed = schemas[function["name"]] | {"additionalProperties": False}
            validate(function["arguments"], closed)
        answered = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        assert answered == [call["id"] for call in calls], where


def test_every_chunk_begins_with_glms_prefix(tiny):
    file = open_whole_model(tiny.path)
    held_out, calibration = held_out_chunks(file, 2), calibration_chunks(file, 10)
    assert {name: len(it) for name, it in held_out.items()} == dict.fromkeys(HELD_OUT_DOMAINS, 2)
    measured = np.concatenate([*held_out.values()])
    assert (
        np.concatenate([measured, calibration])[:, :2] == tiny_vocab.ids("[gMASK]", "<sop>")
    ).all()
    assert not overlaps(measured, calibration)


def test_a_few_chunks_are_a_sample_of_every_domain_and_begin_any_longer_text(tiny):
    file = open_whole_model(tiny.path)
    few = calibration_chunks(file, 5)
    signs = ["astronomer", "argparse", "<|user|>", "山脉", "Execute a bash command"]
    assert all(sign in spelled(chunk) for sign, chunk in zip(signs, few, strict=True))
    assert np.array_equal(few, calibration_chunks(file, 12)[:5])


def test_a_model_with_no_template_gets_no_conversations(tiny, reporter):
    file = with_template(tiny, None)
    assert list(held_out_chunks(file, 1, reporter=reporter)) == ["prose", "code", "Chinese"]
    assert len(reporter.notices) == 1
    assert "<|user|>" not in spelled(chunks := calibration_chunks(file, 6)) and len(chunks) == 6


def test_a_template_that_writes_the_date_gives_the_same_chunks_every_day(tiny):
    file = with_template(tiny, "{{ strftime_now('%Y') }}" + tiny_vocab.TEMPLATE)
    with open_encoder(file) as encoder:
        tokens = encoder.conversation([{"role": "user", "content": "Hello"}], [])
    assert int(spelled(np.array(tokens))[:4]) <= 2025


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", ["GLM-4.5", "GLM-4.7", "GLM-5.3", "Qwen3.5", "gpt-oss-20b"])
def test_real_templates_write_every_conversation_with_its_last_thought(tiny, model):
    file = with_template(tiny, real.text(f"{model}/chat_template.jinja"))
    with open_encoder(file) as encoder:
        for where, messages, tools in (it for name in NAMES for it in read_builtin(name).dialogues):
            text = spelled(np.array(encoder.conversation(messages, tools)))
            assert messages[-1].get("reasoning_content", "").strip() in text, where
