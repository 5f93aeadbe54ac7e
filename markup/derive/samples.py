"""Render a message, and cut out the text that a model would have written to give it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..templates import probes
from ..templates.abilities import Abilities
from ..templates.probes import USER
from .pieces import pieces_of, trimmed

THOUGHT, ANSWER = "ProbeThought", "ProbeAnswer"

Function = tuple[str, dict[str, Any]]
"""A call's name and arguments."""
SIMPLE_CALLS: tuple[Function, ...] = (
    ("probe_first", {"probe_a": "ProbeText", "probe_b": 70707}),
    ("probe_second", {"probe_a": "ProbeOther"}),
)
"""A table is derived from these."""
RICH_CALLS: tuple[Function, ...] = (
    ("probe_rich", {"count": 3, "digits": "42", "flag": True, "text": "Two lines,\n  é <b>"}),
    ("probe_nested", {"items": ["a", "b"], "table": {"key": "value"}}),
)
"""It is then tried on these, which it has not seen."""
TOOLS = [probes.tool(*function) for function in (*SIMPLE_CALLS, *RICH_CALLS)]

_LONGEST = 8192  # characters: no markup is near that, and the search in it is not linear


class Sample(NamedTuple):
    """The end of a prompt, and the reply that follows it, without its stop token."""

    prompt: str
    reply: str


class ReplySamples:
    """The replies that one template renders."""

    def __init__(self, can: Abilities, stops: Collection[str]) -> None:
        """`stops` are the spellings of the tokens that end a reply."""
        self._can, self._stops = can, stops

    @cached_property
    def answer(self) -> Sample | None:
        return self._sample({"content": ANSWER})

    @cached_property
    def thoughtful_answer(self) -> Sample | None:
        return self._sample({"content": ANSWER, "reasoning_content": THOUGHT})

    @cached_property
    def thoughtful_call(self) -> Sample | None:
        return self.calls(SIMPLE_CALLS[:1], reasoning_content=THOUGHT)

    def calls(self, functions: Sequence[Function], **fields: str) -> Sample | None:
        """Render a reply that makes these calls. None if the template shows no calls."""
        if not self._can.calls:
            return None
        as_text = self._can.arguments == "text"
        calls = [probes.call(n, *function, as_text=as_text) for n, function in enumerate(functions)]
        return self._sample({"content": "", "tool_calls": calls, **fields})

    def in_one_reply(self, functions: Sequence[Function]) -> Sequence[Function]:
        """Return as many of these calls as the template allows in one reply."""
        return functions if self._can.several_calls else functions[:1]

    @cached_property
    def _prompt(self) -> str:
        return self._after_question([USER], open_reply=True)

    def _sample(self, fields: dict[str, Any]) -> Sample | None:
        prompt = self._prompt
        text = self._after_question([USER, {"role": "assistant", **fields}], open_reply=False)
        if not text or len(prompt + text) > _LONGEST:
            return None
        reply = text[_reply_start(prompt, text) :]
        head = text.removesuffix(reply)
        # What only the prompt has counts if it opens this thought, and not if it closes one.
        if not reply.lstrip().startswith(THOUGHT) or prompt.removeprefix(head).strip() in reply:
            prompt = head
        ends = (reply.index(stop) for stop in self._stops if stop in reply)
        return Sample(prompt, reply[: min(ends, default=None)])

    def _after_question(self, messages: Sequence[Any], *, open_reply: bool) -> str:
        tools = TOOLS if self._can.tool_place == "variable" else None
        text = self._can.text(messages, open_reply=open_reply, tools=tools, enable_thinking=True)
        return text.rpartition(USER["content"])[2]


def _reply_start(prompt: str, text: str) -> int:
    pieces, shared = pieces_of(prompt), 0
    for piece in pieces:
        if not text.startswith(piece, shared):
            break
        shared += len(piece)
    # The prompt may hold more instructions than the history does, before the same last marker.
    last = "".join(trimmed(pieces)[-1:])
    at = text.partition("Probe")[0].find(last, shared) if shared < len(prompt) else -1
    return at + len(last) if at >= 0 else shared
