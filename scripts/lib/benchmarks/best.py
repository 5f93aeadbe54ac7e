"""--best and pruning on a trained mixture of experts, beside llama-quantize's types."""

import argparse
import statistics
from pathlib import Path

from .contest import DOMAINS, Contest, calibration_parts
from .measure import Target
from .oversized import GRANITE
from .type_speeds import token_seconds

_STOCK = ("Q3_K_M", "Q4_K_M")
_LEAST_SPEED = 0.85


def calibrated(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(GRANITE, options, scratch)
    files = contest.ladder("best", _STOCK, "--best", "--calibrate", contest.text)
    return [*_quality(contest, files, 0.45, 0.6), *_speeds(contest, files, _LEAST_SPEED)]


def on_the_default_text(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(GRANITE, options, scratch)
    files = contest.ladder("default-text", _STOCK, "--best")
    return [*_quality(contest, files, 0.55, 0.7), *_speeds(contest, files, _LEAST_SPEED)]


def size_only(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(GRANITE, options, scratch)
    flags = "--best", "--size-only", "--calibrate", contest.text
    files = contest.ladder("size-only", ["Q3_K_M"], *flags)
    return [*_quality(contest, files, 0.36), *_speeds(contest, files, 0)]


def few_tokens(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """Of four chunks, two are held out. With GPTQ's one of chats, an expert sees 384 tokens."""
    contest = Contest(GRANITE, options, scratch)
    flags = ["--gptq", "--calibration-chunks", "4"]
    for name, text in calibration_parts().items():
        (path := contest.folder / f"{name}.txt").write_text(text)
        flags += ["--calibrate", str(path)]
    return _quality(contest, contest.ladder("few-tokens", ["Q3_K_M"], *flags), 0.72)


def pruned(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(GRANITE, options, scratch)
    flags = "--best", "--calibrate", contest.text
    fewer = contest.ladder("pruned", ["IQ1_M"], *flags, "--prune-experts", "auto")
    (ours,) = _quality(contest, fewer, 0.35)
    (whole,) = _quality(contest, contest.ladder("unpruned", ["IQ1_M"], *flags), 1)
    return [ours, Target("pruned over our unpruned best", ours.value / whole.value, "x", at_most=1)]


def _quality(contest: Contest, files: dict[str, Path], *most: float) -> list[Target]:
    """The mean over the domains of our KL divergence over the peer's."""
    targets = []
    for (stock, ours), limit in zip(files.items(), most, strict=True):
        theirs, name = contest.theirs(stock), f"{ours.parent.name}, {stock}"
        print(
            f"{name}: {ours.name}, {ours.stat().st_size:,} bytes against {theirs.stat().st_size:,}"
        )
        ratio = statistics.mean(contest.ratio(ours, theirs, domain) for domain in DOMAINS)
        targets.append(Target(f"{name}: KL divergence", ratio, "x", at_most=limit))
    return targets


def _speeds(contest: Contest, files: dict[str, Path], least: float) -> list[Target]:
    targets = []
    for stock, ours in files.items():
        mine, peer = token_seconds([ours, contest.theirs(stock)], 9, 8)
        print(f"{stock}: {1 / mine:.1f} tokens/s on one core, against {1 / peer:.1f}")
        targets.append(
            Target(f"{ours.parent.name}, {stock}: speed", peer / mine, "x", at_least=least)
        )
    return targets
