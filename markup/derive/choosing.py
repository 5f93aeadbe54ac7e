"""Choose a template's reply format. One is accepted only if it parses back what is rendered.

The template renders a probe thought and probe calls. The named format that its source suggests is
tried first, and then one that is derived from where the probes landed. Failing both, the model is
asked for generic calls. A template that describes tools and renders no calls keeps its own prompt.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..formats.known import (
    DERIVED,
    PLAIN,
    THINK,
    calls_in_vocabulary,
    detect_format,
    with_generic_calls,
)
from ..formats.syntax import Calls, Format, looks_like_marker, split_at, strings_in
from ..reply.events import Content, Reasoning, ToolCall
from ..reply.parser import ReplyParser
from ..templates.abilities import Abilities
from ..templates.template import Template, TemplateError
from .calls import derived_calls
from .pieces import UnderivableError
from .prose import derived_prose
from .samples import (
    ANSWER,
    RICH_CALLS,
    SIMPLE_CALLS,
    THOUGHT,
    TOOLS,
    Function,
    ReplySamples,
    Sample,
)

_PARAMETERS = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}


class Choice(NamedTuple):
    """A template's reply format."""

    format: Format
    parses_back: bool = True
    """False if the template writes markup that the format does not describe."""


def choose_format(
    template: Template | None, added: Mapping[str, int], stops: Collection[str]
) -> Choice:
    """Choose the format of a template's replies.

    `stops` are the spellings of the tokens that end a reply.
    """
    if template is None:  # a base model only continues text
        return Choice(PLAIN)
    named = detect_format(template.tool_source or template.source, added)
    try:
        return _Chooser(template, added, stops).choose(named)
    except TemplateError:  # the first request will say which limit it passes
        return Choice(named)


class _Chooser:
    """Tries the named format that the template's source suggests, and then a derived one."""

    def __init__(
        self, template: Template, added: Mapping[str, int], stops: Collection[str]
    ) -> None:
        self._template, self._added = template, added
        self._can = Abilities(template)
        self._samples = ReplySamples(self._can, stops)

    def choose(self, named: Format) -> Choice:
        has_calls = named.calls and (not self._can.calls or self._reads_calls(named))
        prose = next(filter(self._reads_prose, self._prose_candidates(named)), None)
        parses_back, prose = prose is not None, prose or named
        if prose is named and (has_calls or named.channels):
            return Choice(named, parses_back and bool(has_calls))
        for calls in self._call_candidates(prose, named):
            candidate = self._with_tokens(replace(prose, name=DERIVED, calls=calls))
            if not self._can.calls or self._reads_calls(candidate):
                return Choice(candidate, parses_back)
        if prose.calls:  # the name would promise a syntax that the template does not have
            prose = replace(prose, name=DERIVED)
        # A template that shows calls which we cannot read also asks for them, so its words must go.
        describes_tools = self._can.calls or not self._can.tool_place
        return Choice(with_generic_calls(prose, describes_tools=describes_tools), parses_back)

    def _prose_candidates(self, named: Format) -> Iterator[Format]:
        yield named
        usual = Format(name=DERIVED, thought=THINK.thought if named.thought else None)
        with suppress(UnderivableError):
            yield self._with_tokens(derived_prose(self._samples, usual))

    def _call_candidates(self, prose: Format, named: Format) -> Iterator[Calls]:
        with suppress(UnderivableError):
            yield derived_calls(self._samples, prose)
        if named.calls:
            yield named.calls
        if self._can.tool_place and (calls := calls_in_vocabulary(self._added)):
            yield calls

    def _with_tokens(self, format: Format) -> Format:
        markup = "\n".join(strings_in(format))
        found = (text for text in self._added if text in markup)
        is_control = self._template.control.__contains__
        return replace(
            format, tokens=frozenset(t for t in found if is_control(t) or looks_like_marker(t))
        )

    def _reads_prose(self, format: Format) -> bool:
        samples = self._samples
        answers = filter(None, (samples.answer, samples.thoughtful_answer))
        before_call = samples.thoughtful_call
        if before_call and THOUGHT in before_call.reply and not (format.thought or format.channels):
            return False
        return all(self._parses(format, sample, ANSWER, ()) for sample in answers)

    def _reads_calls(self, format: Format) -> bool:
        samples = self._samples
        rich = samples.in_one_reply(RICH_CALLS)
        cases = [(samples.calls(rich), rich), (samples.thoughtful_call, SIMPLE_CALLS[:1])]
        return all(sample and self._parses(format, sample, "", calls) for sample, calls in cases)

    def _parses(
        self, format: Format, sample: Sample, answer: str, calls: Sequence[Function]
    ) -> bool:
        """True if the parser finds in a sample what was put there, with no fault in its markup."""
        markers = {text: self._added[text] for text in format.markers if text in self._added}
        parser = ReplyParser(format, markers, tools=_PARAMETERS, prompt_end=sample.prompt)
        parts = split_at(sample.reply, markers)
        events = [e for part in parts for e in parser.feed(markers.get(part), part.encode())]
        events += parser.finish()
        content, reasoning = (
            "".join(event.text for event in events if isinstance(event, kind)).strip()
            for kind in (Content, Reasoning)
        )
        found = [(e.name, json.loads(e.arguments)) for e in events if isinstance(e, ToolCall)]
        return (
            (content, found) == (answer, list(calls))
            and (THOUGHT not in sample.reply or reasoning == THOUGHT)
            and not any(recovery.slips for recovery in parser.recoveries)
        )
