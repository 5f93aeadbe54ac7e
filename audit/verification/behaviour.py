"""Count a model's calls, loops and drifts into another script, from its replies to the cases.

A loop is a cycle that comes four times, over 48 tokens or more, in a reply of up to 160. So longer
cycles and later ones are missed. A reply drifts if it has letters of a script that is neither its
request's nor Latin, or hardly uses the request's. A call that only our recovery can read is no
call, since other runtimes lack that.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...engine.tokens import shared_length, token_array
from ...measure.statistics import Mean
from .cases import OPEN_CASES, SCHEMAS, TOOL_CASES
from .replies import CaseReply

_LATIN = "LATIN"  # names, units and code put it in the text of any language
_LEAST_FOREIGN = 2  # letters: a single one may be a symbol
_LEAST_JUDGED = 40  # letters
_LEAST_OWN_SHARE = 0.2  # an ideograph says as much as several Latin letters

_Replies = Mapping[str, CaseReply]


@dataclass(frozen=True)
class ToolUse:
    """What a model did with the requests that came with tools."""

    cases: int
    wanted: int
    """The cases that need a call. The next four counts are of these."""
    calls: int
    """The calls that can be read with no recovery."""
    right_tool: int
    valid: int
    """The calls to the right tool whose arguments fit its schema."""
    slips: int
    """The calls that only our parser's recovery can read."""
    needless: int
    """The calls in the cases that need none."""
    agreements: int | None = None
    """The cases in which it calls if the baseline does, and only then."""
    attempts: int = 0
    """The wanted calls that it begins, whether they can be read or not."""


@dataclass(frozen=True)
class Behaviour:
    """What a model did with the built-in cases."""

    replies: int
    """The open requests. The next two counts are of these."""
    loops: int
    drifts: int
    tools: ToolUse | None = None
    """None if its template takes no tools."""
    followed_tokens: float | None = None
    """The mean number of tokens with which a reply begins as the baseline's does."""
    followed_tokens_error: float | None = None


def behaviour_of(replies: Sequence[CaseReply], baseline: Sequence[CaseReply] = ()) -> Behaviour:
    """Sum up a model's replies, beside the baseline's if there are any."""
    ours, theirs = ({reply.request: reply for reply in each} for each in (replies, baseline))
    followed = Mean()
    for request in ours.keys() & theirs.keys():
        followed.add(shared_length(*(token_array(each[request].tokens) for each in (ours, theirs))))
    opened = open_replies(replies)
    return Behaviour(
        len(opened),
        sum(reply.loops for reply in opened),
        sum(map(drifts, opened)),
        _tool_use(ours, theirs) if TOOL_CASES[0].request in ours else None,
        *(followed.estimate() if followed.count else ()),
    )


def open_replies(replies: Sequence[CaseReply]) -> list[CaseReply]:
    """Return the replies to the requests that had no tools."""
    requests = {case.request for case in OPEN_CASES}
    return [reply for reply in replies if reply.request in requests]


def drifts(reply: CaseReply) -> bool:
    """True if a reply has letters of a script that its request lacks, or leaves the request's."""
    asked, written = _scripts(reply.request), _scripts(reply.text)
    foreign = sum(count for script, count in written.items() if script not in {*asked, _LATIN})
    ((own, _),), total = asked.most_common(1), written.total()
    has_left = total >= _LEAST_JUDGED and written[own] < _LEAST_OWN_SHARE * total
    return foreign >= _LEAST_FOREIGN or has_left


def _scripts(text: str) -> Counter[str]:
    """Count the letters of each script, which is the first word of a letter's name in Unicode."""
    letters = filter(str.isalpha, unicodedata.normalize("NFKC", text))
    return Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)


def _tool_use(ours: _Replies, theirs: _Replies) -> ToolUse:
    wanted = [(case.tool, ours[case.request]) for case in TOOL_CASES if case.tool]
    right = [(tool, reply) for tool, reply in wanted if _calls(reply) and reply.tool == tool]
    shared = [case.request for case in TOOL_CASES if case.request in theirs]
    return ToolUse(
        cases=len(TOOL_CASES),
        wanted=len(wanted),
        calls=sum(_calls(reply) for _, reply in wanted),
        right_tool=len(right),
        valid=sum(not reply.slip and _fits(reply.arguments, tool) for tool, reply in right),
        slips=sum(reply.slip == "markup" for _, reply in wanted),
        needless=sum(_calls(ours[case.request]) for case in TOOL_CASES if not case.tool),
        agreements=sum(_calls(ours[r]) == _calls(theirs[r]) for r in shared) if shared else None,
        attempts=sum(reply.begins_call for _, reply in wanted),
    )


def _calls(reply: CaseReply) -> bool:
    return reply.tool is not None and reply.slip != "markup"


def _fits(arguments: str, tool: str) -> bool:
    from jsonschema import Draft202012Validator  # it is slow to import

    schema = SCHEMAS[tool] | {"additionalProperties": False}
    return Draft202012Validator(schema).is_valid(json.loads(arguments))
