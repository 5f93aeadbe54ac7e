"""Lay out what `verify` found: one file's steps, or several files side by side."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from ..audit.verification.behaviour import Behaviour
from ..audit.verification.results import Ranking, Verification
from ..measure.quality import divergence_of
from ..report import human_size
from .reporting import table


def verification_lines(result: Verification) -> list[str]:
    """Give a line to each step, and then the figures beside the baseline's."""
    lines = table([(step.verdict, step.name, step.detail) for step in result.steps])
    return [*lines, "", *comparison_table([result], _names([result]))] if result.quality else lines


def ranking_lines(ranking: Ranking) -> list[str]:
    """Give one table, how each file differs from the next best, and each step that did not pass."""
    files, names = ranking.files, _names(ranking.files)
    parts = [
        comparison_table(files, names),
        list(_differences(ranking, names)),
        _doubts(files, names),
    ]
    return [line for part in parts if part for line in ("", *part)][1:]


def comparison_table(results: Sequence[Verification], names: Sequence[str]) -> list[str]:
    """Give a row of figures to each file, and one to the baseline. Empty columns are left out."""
    rows = [_cells(result, name) for result, name in zip(results, names, strict=True)]
    headings = [*max(rows, key=len)]
    headings[-1:-1] = dict.fromkeys(key for row in rows for key in row if key not in headings)
    if theirs := next(filter(None, (result.baseline_behaviour for result in results)), None):
        rows.insert(0, {"File": "(baseline)", **_behaviour_cells(theirs)})
    cells = [[row.get(heading, "") for heading in headings] for row in rows]
    return table([headings, *cells], right=range(1, len(headings) - 1))


def _cells(result: Verification, name: str) -> dict[str, str]:
    cells = {"File": name, "Size": human_size(result.size)}
    if quality := result.quality:
        cells["KL divergence"] = f"{divergence_of(quality):.5f}"
        if len(quality.domains) > 1:
            cells |= {each.name: f"{each.kl_divergence:.4f}" for each in quality.domains}
        cells["Top-1"] = f"{quality.top_1_agreement:.1%}"
    elif result.perplexity:
        cells["Perplexity"] = f"{result.perplexity:.3f}"
    cells |= _behaviour_cells(result.behaviour) if result.behaviour else {}
    return cells | {"Result": _summary(result)}


def _behaviour_cells(behaviour: Behaviour) -> dict[str, str]:
    tools, replies, followed = behaviour.tools, behaviour.replies, behaviour.followed_tokens
    cells = {"Calls": f"{tools.valid}/{tools.wanted}"} if tools else {}
    cells |= {"Loops": f"{behaviour.loops}/{replies}", "Drifts": f"{behaviour.drifts}/{replies}"}
    return cells | ({} if followed is None else {"Follows": f"{followed:.0f}"})


def _summary(result: Verification) -> str:
    verdicts = {step.verdict for step in result.steps}
    return next(
        (each for each in ("failed", "overruled", "degraded") if each in verdicts), "no fault"
    )


def _names(results: Sequence[Verification]) -> list[str]:
    """The files' own names, unless two have the same."""
    names = [Path(result.file).name for result in results]
    return names if len(set(names)) == len(names) else [result.file for result in results]


def _differences(ranking: Ranking, names: Sequence[str]) -> Iterator[str]:
    name_of = {result.file: name for result, name in zip(ranking.files, names, strict=True)}
    by_pair = {(each.better, each.worse): each for each in ranking.differences}
    measured = [(each.quality.kl_divergence, each.file) for each in ranking.files if each.quality]
    for (_, better), (_, worse) in pairwise(sorted(measured, key=lambda pair: pair[0])):
        difference = by_pair[better, worse]
        amount = f"{difference.kl_divergence:.5f} ± {difference.kl_divergence_error:.5f}"
        noise = ", which is within the noise" * difference.within_noise
        noise += ": the text is too short to tell" * difference.too_short
        yield f"{name_of[worse]} diverges by {amount} more than {name_of[better]}{noise}."


def _doubts(results: Sequence[Verification], names: Sequence[str]) -> list[str]:
    """A step that came out alike for every file, such as one that was skipped, is listed once."""
    shared = set.intersection(*(set(result.steps) for result in results))
    rows = (
        (step.verdict, "all" if step in shared else name, step.name, step.detail)
        for result, name in zip(results, names, strict=True)
        for step in result.steps
        if step.verdict != "passed"
    )
    return table(sorted(dict.fromkeys(rows), key=lambda row: row[0]))
