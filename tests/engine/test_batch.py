"""Batches on a stand-in GPU whose experts are in main memory, by a clock of its own.

From 32 tokens it uploads every expert that the batch uses. Below that the CPU computes them.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from glmtool.chat import Sampling
from glmtool.engine import Generation
from glmtool.engine.batch import Batcher
from glmtool.engine.drafts import Drafter
from glmtool.engine.tokens import token_array

UPLOAD, GPU_TOKEN, CPU_TOKEN = 2.0, 0.0003, 0.04  # seconds: -ub 4096 is then 5.4 times as fast


def seconds(size):
    used = 1 - (1 - 8 / 128) ** size
    return UPLOAD * used + GPU_TOKEN * size if size >= 32 else CPU_TOKEN * size


class Eager(Drafter):
    def draft(self, requests, replies):
        return {request.slot: [0] * request.limit for request in requests}


def run(prompts, batch_size=4096, uploads=True, longest_draft=0):
    """Decode until every prompt is read. Returns the time, and each batch's size."""
    model = SimpleNamespace(is_recurrent=False, uploads_experts=uploads, expert_cache=None)
    sizes = {"batch_size": batch_size, "outputs": 256, "size": 1 << 20}
    context = SimpleNamespace(model=model, memory=SimpleNamespace(rollback=0), **sizes)
    batcher, clock, batches = Batcher(context, Eager(), longest_draft), 0.0, []
    running = {
        Generation(sequence=token_array([1] * size), sampling=Sampling(), max_tokens=None): slot
        for n, size in enumerate(prompts)
        for slot in [SimpleNamespace(id=n, tokens=[])]
    }
    while not all(generation.completion_tokens for generation in running):
        shares = batcher.shares(running, may_draft=True)
        batches.append(sum(share.tokens + len(share.draft) for share in shares.values()))
        clock += seconds(batches[-1])
        for generation, share in shares.items():
            running[generation].tokens += [1] * share.tokens
            if len(running[generation].tokens) == len(generation.sequence):
                generation.sequence.append(1)
        batcher.note_batch(shares.values(), seconds(batches[-1]), 0)
    return clock, np.array(batches)


def test_a_long_prompt_beside_a_reply_takes_whole_batches_and_the_reply_goes_on():
    (alone, _), (shared, batches) = run([20_000]), run([1, 20_000])
    assert shared < 1.3 * alone
    assert set(batches[:-1]) == {1, 4096}
    assert all(gap > 10 for gap in np.diff(np.flatnonzero(batches > 1)))


def test_brief_batches_would_be_far_slower_there_and_so_would_the_usual_size():
    whole, _ = run([1, 20_000])
    assert run([1, 20_000], uploads=False)[0] > 10 * whole
    assert run([1, 20_000], batch_size=512)[0] > 5 * whole


@pytest.mark.parametrize("replies", [1, 2, 3, 8])
def test_drafts_never_make_a_batch_that_is_uploaded(replies):
    assert replies < run([1] * replies, longest_draft=32)[1][0] < 32
    assert run([1] * replies, uploads=False, longest_draft=32)[1][0] >= 32
