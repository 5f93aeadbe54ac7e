"""A traced graph, computed a piece at a time, gives what llama.cpp itself gives."""

import numpy as np
import pytest

from glmtool.convert.optimize.replay.replay import Replay
from glmtool.convert.optimize.replay.schedule import Schedule
from glmtool.model.model_file import open_whole_model
from glmtool.native.trace import record_trace
from tests.support import judges, reference
from tests.support.cases import sampled
from tests.support.families import CASES

# The others only vary the settings of these graphs.
USUAL = ("glm", "glm4", "4.1v", "4.5", "4.7-flash", "5.2", "5.3-flash", "llama", "qwen2", "qwen3")
USUAL += ("olmo3", "granite experts")


@pytest.mark.parametrize("case", sampled(CASES, USUAL.__contains__))
def test_logits_equal_llama_cpps(family, case):
    path, tokens = family(case).path, reference.tokens()
    chunks = np.array([tokens, tokens[::-1]])
    schedule = Schedule(record_trace(path, chunks))
    replay = Replay(schedule, open_whole_model(path).lazy_tensors().__getitem__, threads=2)
    last = len(schedule.nodes) - 1
    for stop in [*schedule.matmuls, last + 1]:
        replay.advance(stop)
    found = replay.rows(last).reshape(2, len(tokens), -1)
    for ours, chunk in zip(found, chunks, strict=True):
        theirs = judges.logits(path, chunk.tolist())
        assert np.median(np.abs(ours - theirs)) < 2e-3 * np.std(theirs)


@pytest.mark.parametrize(
    ("case", "weight", "scale", "is_routed"),
    [
        ("granite experts", "attn_output", 0.4, False),
        ("granite experts", "ffn_down_exps", 0.4, True),
        ("4.5", "ffn_down_exps", 1, True),
    ],
)
def test_a_result_is_followed_into_the_residual_stream(family, case, weight, scale, is_routed):
    schedule = Schedule(record_trace(family(case).path, np.array([reference.tokens()])))
    (stage,) = (each for each in schedule.stages if each.weights == [f"blk.1.{weight}.weight"])
    assert [found for _, found in stage.residual.addends] == [pytest.approx(scale)]
    assert (stage.residual.routing_weights is not None) == is_routed
