"""The filters of the card's template: plain words for figures and verdicts, and escapes."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from ..quant.mix import usual_mix
from ..report import human_size

# On the models that were measured, the first three are about Q8_0, Q5_K_M and Q4_K_M.
_GRADES = (
    (0.01, "No noticeable loss"),
    (0.03, "Very small loss"),
    (0.1, "Small loss"),
    (0.3, "Clear loss"),
    (math.inf, "Heavy loss"),
)
_CHECKS = {
    "loading": "Loads in llama.cpp",
    "token ids": "Tokenises as the original does",
    "weights": "Sampled weights match the original's",
    "logits": "Gives finite predictions",
    "baseline": "KL divergence is within the limit",
    "stopping": "Ends its replies",
    "tools": "Calls tools",
    "loops": "Loops are within the limit",
    "script": "Drift is within the limit",
}
_VERDICTS = {
    "passed": "Passed",
    "degraded": "**Clearly worse than the baseline**",
    "skipped": "Not checked",
    "inconclusive": "Too loose to tell",
    "overruled": "**Failed, and overruled by the publisher**",
}
_DOMAINS = {"tools": "Tool use"}


def _grade(model: Mapping[str, Any]) -> str:
    """Label a file by its measured KL divergence, unless a check found it worse than that."""
    verdicts = {step["verdict"] for step in model["steps"]}
    if "overruled" in verdicts:
        return "**Failed a check**"
    if "degraded" in verdicts:
        return "**Behaves worse**"
    if quality := model["quality"]:
        return next(words for limit, words in _GRADES if quality["kl_divergence"] < limit)
    return "The baseline" if usual_mix(model["type"]).is_quantised else "Not quantised"


def _figure(value: float, like: float | None = None) -> str:
    """Three digits of `like`, which is by default the value itself, and never an exponent."""
    magnitude = math.floor(math.log10(max(like or value, 1e-4)))
    return f"{value:.{min(max(2 - magnitude, 1), 5)}f}"


def _divergence(quality: Mapping[str, Any]) -> str:
    value, error = quality["kl_divergence"], quality["kl_divergence_error"]
    return _figure(value) + ("" if error is None else f"\xa0±\xa0{_figure(error, value)}")


def _change(ratio: float) -> str:
    if ratio >= 2:
        return f"{ratio:.1f} times the KL divergence of"
    return f"{abs(1 - ratio):.0%} {'less' if ratio < 1 else 'more'} KL divergence than"


def _size_change(ratio: float) -> str:
    if abs(1 - ratio) < 0.005:
        return "at the same size"
    return f"and is {abs(1 - ratio):.0%} {'smaller' if ratio < 1 else 'larger'}"


def _tokens(count: str) -> str:
    thousands, rest = divmod(int(count), 1024)
    return f"{int(count):,}" if rest else f"{thousands}K"


def _text(text: str) -> str:
    """Escape a name from a file, so that it stays text in Markdown."""
    escaped = re.sub(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(escaped.split())


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = text if text.isprintable() else repr(text)[1:-1]
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def _fenced(text: str) -> str:
    shown = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
    return f"{(fence := _fence(shown, 3))}text\n{shown.removesuffix(chr(10))}\n{fence}"


FILTERS: dict[str, Callable[[Any], str]] = {
    "text": _text,
    "code": _code,
    "fenced": _fenced,
    "quote": quote,
    "shell": shlex.quote,
    "size": lambda size: human_size(size).replace(" ", "\xa0"),
    "tokens": _tokens,
    "figure": _figure,
    "divergence": _divergence,
    "change": _change,
    "size_change": _size_change,
    "grade": _grade,
    "domain": lambda name: _DOMAINS.get(name) or _text(name.capitalize()),
    "check": lambda name: _CHECKS.get(name) or _text(name.capitalize()),
    "verdict": _VERDICTS.__getitem__,
}
