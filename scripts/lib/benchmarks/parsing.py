"""The reply parser's cost, against itself on a tenth of the text."""

import argparse
import statistics
import time
from pathlib import Path

from glmtool.markup.formats.known import FORMATS
from glmtool.markup.reply.events import ToolCall
from glmtool.markup.reply.parser import ReplyParser
from tests.support.dialects import DIALECTS, WEATHER, ReplyScript
from tests.support.parsing import tokens_of

from .measure import Target

# One for each way that arguments are coded.
_DIALECTS = ("GLM-4.7", "Qwen3-Coder", "Qwen3", "gpt-oss", "chatglm3", "gemma-4")
_LINE = "    if a < b: return f(x)[0] \\n</div> "
_TOKEN_BYTES = 4


def parse(options: argparse.Namespace, scratch: Path) -> list[Target]:
    targets = []
    for dialect in map(DIALECTS.__getitem__, _DIALECTS):
        # Ten of the small one, so that both times span as much of the machine's drift.
        runs = [
            (statistics.mean(_seconds(dialect, 10**5) for _ in range(10)), _seconds(dialect, 10**6))
            for _ in range(options.runs)
        ]
        small, large = map(statistics.median, zip(*runs, strict=True))
        print(f"{dialect.format:<12} 100 kB {small:.3f} s, 1 MB {large:.3f} s")
        what = f"parsing {dialect.format}: 1 MB against 100 kB"
        targets.append(Target(what, large / small, "x", at_most=12))
    return targets


def _seconds(dialect: ReplyScript, size: int) -> float:
    def cut(data: bytes) -> list[bytes]:
        return [data[n : n + _TOKEN_BYTES] for n in range(0, len(data), _TOKEN_BYTES)]

    text = dialect.call.replace("Par¦is", _LINE * (size // len(_LINE))).replace("¦", "")
    tokens = list(tokens_of(text, dialect.tokens, cut))
    ids = {name: dialect.tokens.index(name) for name in dialect.tokens}
    tools = {"weather": WEATHER["function"]["parameters"]}
    start = time.process_time()
    parser = ReplyParser(FORMATS[dialect.format], ids, tools=tools)
    for token in tokens[:-1]:
        parser.feed(*token)
    last = [*parser.feed(*tokens[-1]), *parser.finish()]
    seconds = time.process_time() - start
    assert any(isinstance(event, ToolCall) for event in last)
    return seconds
