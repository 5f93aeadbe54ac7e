"""Have a model reply to the built-in cases, greedily and with none of chat's help."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from ...chat.loops.ngrams import NgramIndex, symbol_of
from ...chat.request import Request
from ...chat.runtime import Runtime
from ...chat.turn import Turn
from ...markup.reply.events import ToolCall
from ...markup.templates.abilities import Abilities
from ...markup.templates.template import Template
from ...model.model_file import ModelFile
from ...options.running import ChatOptions, DeviceOptions
from ...options.sampling import Sampling
from ...options.thinking import Thinking
from ...report import GlmtoolError, Quiet, Reporter
from .cases import OPEN_CASES, SCHEMAS, TOOL_CASES, TOOLS, Case

GREEDY = Sampling(temperature=0, loop_guard=False)
_CONTEXT = 4096
_PARALLEL = 6
_LOOP_TOKENS = 48  # the least in which a cycle has to come four times
_PLAIN = Request(
    sampling=replace(GREEDY, repeat_penalty=1),
    thinking=Thinking(enabled=False),
    template_arguments={"strftime_now": "2026-01-15"},  # a saved reply may be from another day
)


@dataclass(frozen=True)
class CaseReply:
    """A reply, up to its first call or to where it is seen to loop."""

    request: str
    tokens: tuple[int, ...] = ()
    text: str = ""
    loops: bool = False
    tool: str | None = None
    arguments: str = ""
    slip: Literal["markup", "type"] | None = None
    """What only our parser's recovery made right in the call."""
    error: str | None = None
    begins_call: bool = False
    """True also if the call then cannot be read."""


@contextmanager
def chatting(model: ModelFile, devices: DeviceOptions, reporter: Reporter) -> Iterator[Runtime]:
    """Load a model to chat. It drafts nothing, since the clock would then choose its batches."""
    options = ChatOptions(context=_CONTEXT, spec_type="none", vision=False)
    quiet = _ProgressOnly(reporter)
    with closing(Runtime(model.path, options, devices, quiet, parallel=_PARALLEL)) as runtime:
        yield runtime


def takes_tools(template: Template | None) -> bool:
    """True if a template shows the model the tools that it is given."""
    try:
        return template is not None and Abilities(template).tool_place is not None
    except GlmtoolError:
        return False


def reply_to_cases(runtime: Runtime, reporter: Reporter) -> tuple[CaseReply, ...]:
    """Reply to the open cases, and to those with tools if the model's own template takes them."""
    groups = [(OPEN_CASES, _PLAIN)]
    if takes_tools(runtime.setup.template):
        groups.append((TOOL_CASES, replace(_PLAIN, tools=TOOLS)))
    replies: list[CaseReply] = []
    with reporter.steps("Watching its behaviour", sum(len(cases) for cases, _ in groups)) as step:
        for cases, request in groups:
            # With their common start cached, a batch's prompts are read in one step. Otherwise
            # the clock would divide them, and rounding could differ from run to run.
            _reply_together(runtime, [Case("?", max_tokens=1)], request)
            for start in range(0, len(cases), _PARALLEL):
                for reply in _reply_together(runtime, cases[start : start + _PARALLEL], request):
                    replies.append(reply)
                    step("")
    return tuple(replies)


def start_turn(runtime: Runtime, question: str, request: Request) -> Turn:
    """Queue the reply to one message of the user's."""
    (turn,) = runtime.planner.plan([{"role": "user", "content": question}], request)
    runtime.engine.start(turn.generation)
    return turn


def _reply_together(runtime: Runtime, cases: Sequence[Case], request: Request) -> list[CaseReply]:
    engine = runtime.engine
    try:
        watchers = [_Watcher(runtime, case, request) for case in cases]
        by_generation = {watcher.turn.generation: watcher for watcher in watchers}
        while not engine.is_idle:
            for generation in engine.step():
                if by_generation[generation].has_verdict():
                    engine.cancel(generation)
    except GlmtoolError as error:
        engine.cancel_all()
        return [CaseReply(case.request, error=error.cause) for case in cases]
    return [watcher.reply() for watcher in watchers]


class _Watcher:
    """Follows one reply until it makes a call or loops."""

    def __init__(self, runtime: Runtime, case: Case, request: Request) -> None:
        self.turn = start_turn(runtime, case.request, replace(request, max_tokens=case.max_tokens))
        self._case, self._tokenizer = case, runtime.planner.tokenizer
        self._ngrams, self._loops = NgramIndex(), False
        self._call: ToolCall | None = None
        syntax = runtime.setup.format.calls
        self._openers = (syntax and syntax.openers) or tuple(SCHEMAS)  # or a call is a tool's name

    def has_verdict(self) -> bool:
        """Read what is new, and return whether the rest of the reply could change nothing."""
        self._call = next((e for e in self.turn.take_events() if isinstance(e, ToolCall)), None)
        for token in self.turn.generation.tokens[len(self._ngrams) :]:
            self._ngrams.add(symbol_of(token, self._tokenizer.piece(token)))
        self._loops = bool(self._ngrams.stale_windows(_LOOP_TOKENS))
        return self._loops or self._call is not None

    def reply(self) -> CaseReply:
        tokens = tuple(self.turn.generation.tokens)
        reply = CaseReply(self._case.request, tokens, self._tokenizer.spell(tokens), self._loops)
        if self._call is None:
            return replace(reply, begins_call=any(each in reply.text for each in self._openers))
        recoveries = self.turn.recoveries
        slip = "markup" if any(r.slips for r in recoveries) else "type" if recoveries else None
        name, arguments = self._call.name, self._call.arguments
        return replace(reply, tool=name, arguments=arguments, slip=slip, begins_call=True)


class _ProgressOnly(Quiet):
    """Shows progress and drops what chat says of settings that the user did not choose."""

    def __init__(self, reporter: Reporter) -> None:
        self.progress = reporter.progress
