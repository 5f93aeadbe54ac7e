"""Build the grammar of a whole reply: a free thought, then a constrained answer or calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...storage.json_text import to_json
from ..formats.syntax import FILLER, Calls, Channels, Format, NamedJson, Pieces
from .arguments import arguments_rule
from .rules import ANY, GAP, Pattern, Rules, escape, literal
from .shapes import UnsupportedSchemaError

_GAP = Pattern(GAP)
_LINE_BREAK = Pattern(r" ?\n ?")


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """The answers and calls that a reply may consist of."""

    text: bool = False
    """The answer may be any text, also before calls."""
    schema: Mapping[str, Any] | None = None
    """The answer may be JSON that fits this."""
    tools: Mapping[str, Any] = field(default_factory=dict)
    """The tools that may be called, and the schemas of their parameters."""
    strict: frozenset[str] = frozenset()
    """The tools whose schemas are refused unless all of them can be enforced."""
    declared: tuple[str, ...] = ()
    """Every tool that the model knows of. Free text must not look like a call to one."""
    several_calls: bool = False

    @property
    def allows_answer(self) -> bool:
        return self.text or self.schema is not None

    @property
    def schemas(self) -> dict[str, Mapping[str, Any]]:
        """Every schema to enforce, under the name that an error gives it."""
        of_tools = {f"The schema of {name}": schema for name, schema in self.tools.items()}
        return of_tools if self.schema is None else {"The schema": self.schema, **of_tools}


def reply_grammar(
    format: Format, tokens: Mapping[str, int], constraint: Constraint, *, thinking: bool
) -> str:
    """Write the Lark grammar of a whole reply.

    `tokens` are the format's markers that have ids. `thinking`: the prompt opened a thought.
    """
    rules = Rules(tokens)
    arguments = {}
    for name, parameters in constraint.tools.items():
        assert format.calls
        try:
            arguments[name] = arguments_rule(
                rules, format.calls.arguments, parameters, is_strict=name in constraint.strict
            )
        except UnsupportedSchemaError as error:
            raise UnsupportedSchemaError(
                f"The schema of {name} is not supported: {error}."
            ) from None
    if format.channels:
        return rules.grammar(_channels(rules, format.channels, constraint, arguments))
    return rules.grammar(_Regions(rules, format, constraint, arguments).reply(thinking))


class _Regions:
    """Writes the rules for a format whose markers open and close the thought and the calls."""

    def __init__(
        self, rules: Rules, format: Format, constraint: Constraint, arguments: Mapping[str, str]
    ) -> None:
        self._rules, self._format, self._constraint = rules, format, constraint
        self._arguments = arguments
        self._openers = format.calls.openers if format.calls and constraint.declared else ()
        self._calls = self._after_opener(format.calls) if format.calls and arguments else None

    def reply(self, thinking: bool) -> str:
        rules, thought = self._rules, self._format.thought
        answer = rules.either(*self._answers())
        if thought is None:
            return answer
        stops = [thought.close, *self._openers]
        rest = [f"{rules.text_until(thought.close, self._openers)} {answer}"]
        if self._calls:
            rest += [f"{rules.text_until(each, stops)} {self._calls}" for each in self._openers]
        if self._constraint.text:
            rest.append(rules.text(stops))
        if thinking:
            return rules.either(*rest)
        return f"{answer} | {rules.markup(_GAP, thought.open)} {rules.either(*rest)}"

    def _answers(self) -> list[str]:
        rules, constraint, separator = self._rules, self._constraint, self._format.separator
        answers = []
        if constraint.schema is not None:
            answers.append(f"{rules.markup(_GAP)} {self._wrapped(rules.json(constraint.schema))}")
        if constraint.text:
            prose = self._prose()
            answers.append(self._wrapped(rules.text(self._openers, matching=prose)))
            for marker in filter(None, self._openers or [separator]) if self._calls else ():
                others = [opener for opener in self._openers if opener != marker]
                answers.append(f"{rules.text_until(marker, others, matching=prose)} {self._calls}")
        if self._calls and not self._openers:
            answers.append(self._calls)
        elif self._calls and not constraint.text:
            answers += [f"{rules.markup(_GAP, opener)} {self._calls}" for opener in self._openers]
        return answers

    def _wrapped(self, answer: str) -> str:
        """Allow the tokens that the model writes around an answer."""
        rules, opener = self._rules, self._format.answer_open
        if not (opener and rules.is_token(opener)):
            return answer
        closers = (f"({rules.markup(m)})?" for m in self._format.decorations if rules.is_token(m))
        return f"({rules.markup(opener, _GAP)})? {answer} {' '.join(closers)}"

    def _prose(self) -> str:
        """Match text that begins neither a thought nor a call."""
        thought, starts = self._format.thought, []
        if thought and not self._rules.is_token(thought.open):
            starts.append(escape(thought.open))
        if (calls := self._format.calls) and not self._openers and self._constraint.declared:
            if isinstance(named := calls.arguments, NamedJson):
                starts.append(rf"\x7b\s*{escape(to_json(named.name_key))}")
            else:
                starts += [rf"{escape(name)}\s*\n" for name in self._constraint.declared]
        return rf"~/\s*({'|'.join(starts)}){ANY}/ & /{ANY}/" if starts else f"/{ANY}/"

    def _after_opener(self, calls: Calls) -> str:
        """Match one or more calls, starting after the first opening marker."""
        rules, group = self._rules, calls.group
        markup, closing = rules.markup, _loose(calls, calls.closing)
        first = self._any_call(calls, calls.lead[1:] if calls.lead else (_GAP,))
        is_single = not (self._constraint.several_calls and (calls.lead or self._format.separator))
        if is_single:
            more = ""
        elif group:
            more = f"({self._any_call(calls, (*closing, *group.between, *calls.opening))})*"
        else:
            again = (_GAP, *self._openers[:1], self._format.separator or "")
            more = f"({markup(*closing, *again)} {first})*"
        return rules.either(f"{first} {more} {markup(*closing, *(group.closing if group else ()))}")

    def _any_call(self, calls: Calls, lead: Pieces) -> str:
        return self._rules.either(*(self._call(calls, lead, name) for name in self._arguments))

    def _call(self, calls: Calls, lead: Pieces, name: str) -> str:
        markup, arguments = self._rules.markup, self._arguments[name]
        if not isinstance(named := calls.arguments, NamedJson):
            return f"{markup(*lead, literal(name), *_loose(calls, calls.middle))} {arguments}"
        head, tail = [literal(f"{to_json(name)}: ")], ["}"]
        if named.name_key:
            keys = map(to_json, (named.name_key, name, named.arguments_key))
            head = [literal("{}: {}, {}: ".format(*keys))]
        if named.id_key:
            id = (f'{to_json(named.id_key)}: "', FILLER, '"')
            head, tail = (
                ([*id, ", ", *head], tail) if named.id_comes_first else (head, [", ", *id, "}"])
            )
        return f"{markup(*lead, '{', *head)} {arguments} {markup(*tail)}"


def _loose(calls: Calls, pieces: Pieces) -> list[str]:
    """SentencePiece models, and 0414's template, put spaces beside the line breaks of a call."""
    return [_LINE_BREAK if piece == "\n" and not calls.lead else piece for piece in pieces]


def _channels(
    rules: Rules, syntax: Channels, constraint: Constraint, arguments: Mapping[str, str]
) -> str:
    markup, channel, ends = rules.markup, syntax.channel, []
    json_hint = f"({markup(Pattern(' ?'), syntax.constrain, 'json')} | {markup(' json')})?"
    body = f"{json_hint} {markup(syntax.message)}"
    text = rules.text([syntax.end, syntax.start, channel])
    if constraint.text:
        ends.append(f"{markup(channel, syntax.answer)} {body} {text}")
    if constraint.schema is not None:
        answer = f"{markup(_GAP)} {rules.json(constraint.schema)}"
        ends.append(f"{markup(channel, syntax.answer)} {body} {answer}")
    on_channel = f"({markup(channel, syntax.aside)} | {markup(channel, syntax.thought)})"
    for name, rule in arguments.items():
        to = markup(f" {syntax.recipient}{syntax.namespace}{name}")
        ends.append(f"({to} {on_channel} | {on_channel} {to}) {body} {rule}")
    free = [syntax.thought, *([syntax.aside] if constraint.text else [])]
    opening = " | ".join(markup(*syntax.header(name)) for name in free)
    message = f"({opening}) {rules.text_until(syntax.end)} {markup(*syntax.next_message[1:])}"
    return f"{rules.either(message)}* {rules.either(*ends)}"
