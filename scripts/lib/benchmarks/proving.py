"""Whether `verify` ranks granite's types rightly, and its limits stop only the ruined one."""

import argparse
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from glmtool.audit.verification import limits
from glmtool.audit.verification.cases import CASES_KEY
from glmtool.audit.verification.results import ranking_of
from glmtool.cli.verify_report import ranking_lines
from glmtool.measure.builtin_text import HELD_OUT_DOMAINS
from glmtool.release import Verification, verify

from .measure import Target
from .oversized import granite

_BEST_FIRST = ("q8_0", "q4_k_m", "q2_k")


def ladder(options: argparse.Namespace, scratch: Path, threads: int | None = None) -> list[Target]:
    """Each file gets --chunks of each domain. With --keep, a second run only judges again."""
    chunks = len(HELD_OUT_DOMAINS) * options.chunks
    folder = (options.keep or scratch) / f"proof-{chunks}-{CASES_KEY}"
    folder.mkdir(exist_ok=True)
    run, logits = partial(verify, chunks=chunks, threads=threads), folder / "bf16.logits"

    def measured(outtype: str, **more: object) -> tuple[Verification, float]:
        path = granite(options, scratch, outtype)
        return _kept(folder / f"{outtype}.pickle", partial(run, path, **more))

    measured("bf16", save_logits=logits, force=True)
    worst_first = [measured(outtype, baseline=logits) for outtype in reversed(_BEST_FIRST)]
    results, seconds = zip(*reversed(worst_first), strict=True)
    results = [judged_again(result) for result in results]
    print("", *ranking_lines(ranking := ranking_of(results)), sep="\n")
    apart = {(each.better, each.worse) for each in ranking.differences if not each.within_noise}
    in_order = sum((better.file, worse.file) in apart for better, worse in pairwise(results))
    acts_better = sum(_acts_better(*pair) for pair in pairwise(results))
    rightly = sum(result.passed == (result is not results[-1]) for result in results)
    errors = [
        result.quality.kl_divergence_error / result.quality.kl_divergence for result in results
    ]
    return [
        Target("proof: neighbours in order on KL divergence", in_order, "", at_least=2),
        Target("proof: neighbours in order on behaviour", acts_better, "", at_least=2),
        Target("proof: files that the gate judges rightly", rightly, "", at_least=3),
        *(
            Target(
                f"proof: {outtype}, standard error on {chunks} chunks", 100 * error, "%", at_most=5
            )
            for outtype, error in zip(_BEST_FIRST, errors, strict=True)
        ),
        Target("proof: processor time for the slowest file", max(seconds), "s", at_most=2 * 600),
    ]


def judged_again(result: Verification) -> Verification:
    """Hold kept figures to today's limits."""
    steps = [
        limits.judge_divergence(result.quality, None),
        *limits.judge_behaviour(result.behaviour, result.baseline_behaviour, (), None),
    ]
    anew = {step.name: step for step in steps}
    return replace(result, steps=tuple(anew.get(step.name, step) for step in result.steps))


def _acts_better(one: Verification, other: Verification) -> bool:
    """It follows the baseline for longer, and is worse on no count by more than one case."""
    ours, theirs = one.behaviour, other.behaviour
    worse_by = (
        theirs.tools.valid - ours.tools.valid,
        ours.loops - theirs.loops,
        ours.drifts - theirs.drifts,
    )
    return ours.followed_tokens > theirs.followed_tokens and max(worse_by) <= 1


def _kept(path: Path, run: Callable[[], Verification]) -> tuple[Verification, float]:
    if not path.exists():
        started = time.process_time()
        path.write_bytes(pickle.dumps((run(), time.process_time() - started)))
    result, seconds = pickle.loads(path.read_bytes())
    print(f"{path.stem}: {seconds:.0f} processor seconds. {result.behaviour}", flush=True)
    return result, seconds
