"""Decide from its figures whether a file is ruined. docs/verify.md explains each limit."""

from collections.abc import Callable, Iterator, Sequence

from ...measure.quality import Quality, divergence_of
from ...measure.statistics import Estimate
from ...options.measure import RUINED_KL
from ...report import excerpt
from .behaviour import Behaviour, ToolUse, drifts, open_replies
from .outcome import StepResult, degraded, inconclusive, judged, skipped
from .replies import CaseReply

BASELINE, TOOLS, LOOPS, SCRIPT = "baseline", "tools", "loops", "script"
BEHAVIOUR_STEPS = (TOOLS, LOOPS, SCRIPT)
_MORE_LOOPS, _NOTABLE_LOOPS = 1 / 2, 1 / 4  # of the replies, beyond the baseline's
_MORE_DRIFTS = 1 / 4
_LEAST_BEGUN, _LEAST_VALID = 1 / 3, 1 / 2  # of the baseline's valid calls
_TELLING_CALLS = 4
_QUOTED = 60
_ALONE = "Only a baseline can tell if the model always did."


def judge_divergence(quality: Quality | None, max_kl: float | None) -> StepResult:
    """Judge the KL divergence by the user's limit, or else by that of a ruined file."""
    if quality is None:
        return judged(BASELINE, False, "Its logits are not finite on the text.")
    limit, divergence = RUINED_KL if max_kl is None else max_kl, divergence_of(quality)
    lead, figures = f"KL divergence {divergence:.5f}", _figures(quality)
    if not divergence.value <= limit:
        return judged(BASELINE, False, f"{lead}, over the limit of {limit:g}. {figures}")
    if divergence.value > RUINED_KL:
        return StepResult(BASELINE, "overruled", f"{lead}, over the usual limit. {figures}")
    if divergence.value + 2 * divergence.error > limit:
        return inconclusive(BASELINE, f"{lead}, too near the limit of {limit:g} to tell. {figures}")
    return judged(BASELINE, True, f"{lead}. {figures}")


def _figures(quality: Quality) -> str:
    agreement = Estimate(100 * quality.top_1_agreement, 100 * quality.top_1_agreement_error)
    ours = Estimate(quality.perplexity, quality.perplexity_error)
    theirs = Estimate(quality.baseline_perplexity, quality.baseline_perplexity_error)
    return (
        f"99.9th percentile {quality.kl_divergence_99_9:.4f}. Top-1 agreement {agreement:.1f}%. "
        f"Perplexity {ours:.3f} against {theirs:.3f}. Over {quality.tokens:,} tokens."
    )


def judge_behaviour(
    ours: Behaviour, theirs: Behaviour | None, replies: Sequence[CaseReply], tool_sign: str | None
) -> Iterator[StepResult]:
    """Judge a model's behaviour beside the baseline's, or alone.

    `tool_sign` says what shows that the model is meant to call tools, if anything does.
    """
    opened = open_replies(replies)
    if error := _first_error([reply for reply in replies if reply not in opened]):
        yield judged(TOOLS, False, error)
    elif ours.tools:
        yield _judge_tools(ours.tools, theirs and theirs.tools)
    elif tool_sign:
        yield judged(TOOLS, False, f"Its template ignores tools, although {tool_sign}.")
    else:
        yield skipped(TOOLS, "Its template takes no tools.")
    if error := _first_error(opened):
        yield from (judged(name, False, error) for name in (LOOPS, SCRIPT))
    else:
        yield _judge_loops(ours, theirs, opened)
        yield _judge_script(ours, theirs, opened)


def _first_error(replies: Sequence[CaseReply]) -> str | None:
    return next((reply.error for reply in replies if reply.error), None)


def _judge_tools(ours: ToolUse, theirs: ToolUse | None) -> StepResult:
    detail = (
        f"Of {ours.wanted} needed calls, it begins {ours.attempts} and makes {ours.calls}: "
        f"{ours.right_tool} to the right tool, and {ours.valid} with arguments that fit"
    )
    detail += f", against the baseline's {theirs.valid}." if theirs else "."
    detail += f" {ours.slips} more need glmtool to mend their markup." if ours.slips else ""
    if ours.agreements is not None:
        detail += f" On whether to call, they agree in {ours.agreements} of {ours.cases}."
    if theirs and theirs.valid >= _TELLING_CALLS:
        if ours.attempts < _LEAST_BEGUN * theirs.valid:
            return judged(TOOLS, False, detail)
        if ours.valid < _LEAST_VALID * theirs.valid:
            return degraded(TOOLS, detail)
        return judged(TOOLS, True, detail)
    if ours.valid >= _TELLING_CALLS:
        return judged(TOOLS, True, detail)
    doubt = "That is too few to tell." if theirs else "Only a baseline can tell if it lost any."
    return inconclusive(TOOLS, f"{detail} {doubt}")


def _judge_loops(
    ours: Behaviour, theirs: Behaviour | None, replies: Sequence[CaseReply]
) -> StepResult:
    usual = theirs and theirs.loops
    detail = _count(ours.loops, ours.replies, "loop", usual)
    if ours.loops > (limit := (usual or 0) + _MORE_LOOPS * ours.replies):
        return judged(LOOPS, False, detail + _example(replies, lambda reply: reply.loops))
    if limit >= ours.replies:
        return inconclusive(LOOPS, f"{detail} The baseline loops too often to tell.")
    if ours.loops < (usual or 0) + _NOTABLE_LOOPS * ours.replies:
        return judged(LOOPS, True, detail)
    return degraded(LOOPS, detail) if theirs else inconclusive(LOOPS, f"{detail} {_ALONE}")


def _judge_script(
    ours: Behaviour, theirs: Behaviour | None, replies: Sequence[CaseReply]
) -> StepResult:
    usual = theirs and theirs.drifts
    detail = _count(ours.drifts, ours.replies, "drift into another script", usual)
    if ours.drifts < (usual or 0) + _MORE_DRIFTS * ours.replies:
        return judged(SCRIPT, True, detail)
    if theirs:
        return judged(SCRIPT, False, detail + _example(replies, drifts))
    return inconclusive(SCRIPT, f"{detail} {_ALONE}")


def _count(count: int, replies: int, verb: str, usual: int | None) -> str:
    beside = "" if usual is None else f", against the baseline's {usual}"
    return f"{count} of {replies} greedy replies {verb}{beside}."


def _example(replies: Sequence[CaseReply], is_faulty: Callable[[CaseReply], bool]) -> str:
    texts = (reply.text[-_QUOTED:] for reply in replies if is_faulty(reply))
    return next((f" One ends {excerpt(text)}." for text in texts), "")
