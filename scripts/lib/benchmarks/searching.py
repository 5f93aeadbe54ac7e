"""--target-size beside llama-quantize's types, at their sizes and from the same text."""

import argparse
from pathlib import Path

from .contest import Contest
from .measure import Target

_MOST = {"Q3_K_M": 0.55, "Q4_K_M": 0.85, "Q5_K_M": 0.85}


def padded_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(None, options, scratch)
    targets = _ratios(contest, options, _MOST)
    seconds = contest.cost(contest.ours(options.stock[0], searched=True, gptq=False)).seconds
    return [*targets, Target("one search", seconds / 60, "min", at_most=10)]


def other_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    return _ratios(Contest(options.model, options, scratch), options, {})


def _ratios(contest: Contest, options: argparse.Namespace, most: dict[str, float]) -> list[Target]:
    return [
        target
        for stock in options.stock
        for target in contest.targets(stock, most.get(stock, 1), searched=True, gptq=False)
    ]
