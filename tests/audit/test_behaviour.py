from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from glmtool.audit.verification import limits
from glmtool.audit.verification.behaviour import Behaviour, ToolUse, behaviour_of, drifts
from glmtool.audit.verification.cases import OPEN_CASES, TOOL_CASES
from glmtool.audit.verification.replies import CaseReply
from glmtool.measure.quality import ChunkScores, quality_of
from glmtool.release import verify
from tests.support import published, tiny_vocab
from tests.support.cases import sampled

# The words in the comment choose granite's syntax for calls.
WITH_TOOLS = "{# <|start_of_role|> <|tool_call|> #}{% for t in tools or [] %}"
WITH_TOOLS += "{{ t.function.name }} {% endfor %}" + tiny_vocab.TEMPLATE
TIMER = '<tool_call>[{"name":"set_timer","arguments":{"minutes":5}}]'
TIMERS = sum(case.tool == "set_timer" for case in TOOL_CASES)
SHORT = {"context": 32, "chunks": 1}


def saying(script, text, template=WITH_TOOLS, name="a.gguf"):
    made = script({("<|assistant|>",): (*text, "<|user|>")}, template, context=4096)
    return made.rename(name)


def verdicts(result):
    return {step.name: step.verdict for step in result.steps}


@pytest.mark.parametrize(
    ("text", "calls", "right_tool", "valid", "slips"),
    [
        (TIMER, 10, TIMERS, TIMERS, 0),
        (TIMER.replace("5", '"5"'), 10, TIMERS, 0, 0),
        pytest.param(TIMER[:20], 0, 0, 0, 0, marks=pytest.mark.exhaustive),
        (TIMER.removesuffix("]"), 0, 0, 0, 10),
    ],
)
def test_calls_are_counted_with_no_recovery(script, text, calls, right_tool, valid, slips):
    tools = verify(saying(script, text)).behaviour.tools
    assert tools.attempts == 10
    assert (tools.calls, tools.right_tool, tools.valid, tools.slips) == (
        calls,
        right_tool,
        valid,
        slips,
    )


@pytest.mark.parametrize(
    "witness", sampled(["baseline", "source", "vocabulary"], lambda w: w != "source")
)
def test_a_template_that_ignores_tools_is_caught(script, tmp_path, witness):
    right, changes = saying(script, "Yes"), {published.TEMPLATE: tiny_vocab.TEMPLATE}
    options = {"baseline": {"baseline": right, **SHORT}, "source": {"source": "scripted"}}
    if witness == "vocabulary":
        marker = published.at(tiny_vocab.IDS["<|system|>"], "<tool_call>")
        changes["tokenizer.ggml.tokens"] = marker
    result = verify(published.copy(right, tmp_path / "b.gguf", changes), **options.get(witness, {}))
    assert [step.name for step in result.steps if step.status == "failed"] == ["tools"]
    assert witness in result.evidence and not result.passed


def test_a_file_that_loops_fails_alone_and_beside_saved_replies(script):
    right = saying(script, "Yes, so", tiny_vocab.TEMPLATE)
    verify(right, save_logits="kept", **SHORT)
    right.unlink()
    looping = script({("<|assistant|>",): "Yes, ab", (*"ab",): "ab"}, context=4096)
    alone = verify(looping, overrule=["stopping", "loops"])
    assert alone.passed and verdicts(alone)["loops"] == "overruled"
    result = verify(looping, baseline=Path("kept"))
    assert (result.behaviour.loops, result.baseline_behaviour.loops) == (12, 0)
    assert result.behaviour.followed_tokens == len("Yes, ") and "abab" in result.evidence
    assert all(len(text) < 80 for text in result.replies.values())  # each ends at its verdict


@pytest.mark.parametrize(
    ("tool", "arguments", "fits"),
    [
        ("get_weather", '{"city": "Oslo", "unit": "celsius"}', True),
        ("get_weather", '{"city": "Oslo", "unit": "kelvin"}', False),
        ("get_weather", '{"unit": "celsius"}', False),
        ("get_weather", '{"city": "Oslo", "day": "today"}', False),
        ("set_timer", '{"minutes": 1.5}', False),
        ("set_timer", '{"minutes": true}', False),
        ("send_email", '{"to": ["a"], "body": ""}', True),
        ("send_email", '{"to": [1], "body": ""}', False),
    ],
)
def test_arguments_are_held_to_the_schema(tool, arguments, fits):
    silent = [CaseReply(case.request) for case in TOOL_CASES]
    calling = [replace(reply, tool=tool, arguments=arguments) for reply in silent]
    tools = behaviour_of(calling, silent).tools
    assert tools.valid == fits * tools.right_tool and tools.right_tool
    assert (tools.needless, tools.agreements) == (2, 0)


@pytest.mark.parametrize(
    ("asked", "text", "expected"),
    [
        (0, "A café of 5 µm² stood by the river, and ﬁve boats were moored beside it.", False),
        (0, "The pilot took the 渡船 across.", True),
        (0, "The pilot took the паром across.", True),
        (
            -1,
            "冬天空气干燥，rhinovirus 和 influenza 更容易传播，人们也更常待在室内，通风较少。",
            False,
        ),
        (-1, "In winter the air is dry, and people stay indoors more of the time.", True),
        (-1, "OK.", False),
    ],
)
def test_drift(asked, text, expected):
    assert drifts(CaseReply(OPEN_CASES[asked].request, text=text)) == expected


def acting(valid=10, loops=0, drifts=0, attempts=10):
    return Behaviour(12, loops, drifts, ToolUse(12, 10, valid, valid, valid, 0, 0, None, attempts))


@pytest.mark.parametrize(
    ("ours", "theirs", "step", "verdict"),
    [
        (acting(valid=5), acting(), "tools", "passed"),
        (acting(valid=0, attempts=4), acting(), "tools", "degraded"),
        (acting(valid=0, attempts=3), acting(), "tools", "failed"),
        (acting(valid=0), acting(valid=2), "tools", "inconclusive"),
        (acting(valid=0), None, "tools", "inconclusive"),
        (acting(loops=2), None, "loops", "passed"),
        (acting(loops=6), None, "loops", "inconclusive"),
        (acting(loops=7), None, "loops", "failed"),
        (acting(loops=7), acting(loops=1), "loops", "degraded"),
        (acting(loops=12), acting(loops=6), "loops", "inconclusive"),
        (acting(drifts=2), acting(), "script", "passed"),
        (acting(drifts=3), acting(), "script", "failed"),
        (acting(drifts=3), None, "script", "inconclusive"),
    ],
)
def test_the_limits_on_behaviour(ours, theirs, step, verdict):
    steps = limits.judge_behaviour(ours, theirs, (), None)
    assert {each.name: each.verdict for each in steps}[step] == verdict


@pytest.mark.parametrize(
    ("divergence", "max_kl", "verdict", "status"),
    [
        (0.82, None, "passed", "passed"),
        (1.29, None, "inconclusive", "skipped"),
        (1.5, None, "failed", "failed"),
        (1.5, 2, "overruled", "skipped"),
        (0.41, 0.3, "failed", "failed"),
    ],
)
def test_the_limit_on_divergence(divergence, max_kl, verdict, status):
    scores = [ChunkScores(*np.full((4, 9), divergence + noise)) for noise in (-0.02, 0.02)]
    step = limits.judge_divergence(quality_of(scores), max_kl)
    assert (step.verdict, step.status) == (verdict, status)
