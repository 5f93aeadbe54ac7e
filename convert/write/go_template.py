"""Translate a chat template for Ollama, whose templates are Go's.

Small conversations are rendered, and the markup between their messages is copied. So the result
follows the model's own template, whichever family it is of.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...markup.formats.spelling import spell_calls
from ...markup.formats.syntax import Calls, Format, NamedJson, Tags
from ...markup.history.prompt import Renderer
from ...markup.messages.reading import read_messages
from ...markup.templates import probes
from ...markup.templates.probes import SYSTEM, USER
from ...markup.templates.template import Template
from ...report import UnsupportedError

_TOOL, _KEY, _VALUE, _THOUGHT = "ProbeTool", "ProbeKey", "ProbeValue", "ProbeThought"
_ANSWER = {"role": "assistant", "content": "ProbeAnswer"}
_TOOLS = [probes.tool(_TOOL, {_KEY: ""})]
_PROBES = re.compile(r"Probe(?:Rules|Question|Answer|Thought|Result)")
_A_VALUE = (
    '{{ if eq (printf "%T" $value) "string" }}{{ $value }}{{ else }}{{ json $value }}{{ end }}'
)


def has_json_calls(format: Format) -> bool:
    """Tell whether Ollama reads a format's calls with no special parser: JSON after a marker."""
    calls = format.calls
    return bool(calls and calls.lead and not calls.group and isinstance(calls.arguments, NamedJson))


class GoTemplate:
    """Writes the Go template for a chat template whose calls are in tags or in JSON."""

    def __init__(
        self, template: Template, format: Format, calls: Format, added: Mapping[str, int], bos: str
    ) -> None:
        """`calls` says how the model is asked to call. Ollama writes `bos` itself."""
        self._origin, self._thought, self._bos = template.origin, format.thought, bos
        self._own, self._teaching = (
            Renderer(template, each, added, parse_special=False, on_refusal=lambda _: None)
            for each in (format, calls)
        )
        self._spellings = {token: text for text, token in added.items()}
        assert format.calls and calls.calls
        self._own_calls, self._calls = format.calls, calls.calls

    def source(self, *, opens_thought: bool = False) -> str:
        """Return the Go template.

        With `opens_thought`, a prompt ends inside a thought unless thinking is off.
        """
        _, to_answer, to_question, _ = self._between([USER, _ANSWER, USER])
        to_result, between_results, result_to_answer, _, _ = self._after_calls([_ANSWER, USER])
        _, _, result_to_question, _ = self._after_calls([USER])
        to_user = {"assistant": _text(to_question), "tool": _text(result_to_question)}
        to_tool = {"tool": _text(between_results), "assistant": _text(to_result)}
        to_assistant = {"tool": _text(result_to_answer), "user": _text(to_answer)}
        endings = {role: self._ending(role, opens_thought) for role in ("tool", "user")}
        messages = {
            "user": _after(to_user) + "{{ .Content }}",
            "tool": _after(to_tool) + "{{ .Content }}",
            "assistant": self._with_thought(_after(to_assistant)) + "{{ .Content }}" + self._call(),
        }
        return "".join(
            [
                '{{ $previous := "" }}{{ $question := 0 }}',
                '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $question = $i }}',
                "{{ end }}{{ end }}",
                _either(".Tools", self._opening(_TOOLS), self._opening([])),
                '{{ range $i, $_ := .Messages }}{{ if ne .Role "system" }}',
                *(_either(f'eq .Role "{role}"', text) for role, text in messages.items()),
                "{{ $previous = .Role }}{{ end }}{{ end }}",
                _after(endings),
            ]
        )

    def _opening(self, tools: Sequence[Any]) -> str:
        def declared(text: str) -> str:
            """The line that describes the tool is repeated for each."""
            if not (tools and (line := re.search(rf"^.*\{{.*{_TOOL}.*\}}$", text, re.MULTILINE))):
                return _text(text)
            before, _, described = line[0].partition("{")
            each = "json ." if '"function"' in described else "json .Function"
            listing = (
                "{{ range $n, $_ := .Tools }}{{ if $n }}\n{{ end }}{{ " + each + " }}{{ end }}"
            )
            return _text(text[: line.start()] + before) + listing + _text(text[line.end() :])

        first, second, _ = self._between([SYSTEM, USER], tools, self._teaching)
        alone, _ = self._between([USER], tools, self._teaching)
        with_system = declared(first.removeprefix(self._bos)) + "{{ .System }}" + declared(second)
        opening = _either(".System", with_system, declared(alone.removeprefix(self._bos)))
        if _TOOL in opening:
            raise self._untranslatable("it spreads a tool's description over several lines")
        return opening

    def _with_thought(self, without: str) -> str:
        """Ollama learns a thought's markers from the text that is directly around `.Thinking`."""
        thinker = {**_ANSWER, "reasoning_content": _THOUGHT}
        if not (thought := self._thought) or _THOUGHT not in self._render([USER, thinker]):
            return without
        _, from_user, to_answer, _ = self._between([USER, thinker])
        from_result = self._after_calls([thinker])[2]
        before = {"tool": from_result, "user": from_user}
        lead = _after(
            {role: _text(text.rpartition(thought.open)[0]) for role, text in before.items()}
        )
        padding, close, rest = to_answer.partition(thought.close)
        opened = thought.open + from_user.rpartition(thought.open)[2]
        shown = _either(".Thinking", _text(opened) + "{{ .Thinking }}" + _text(padding + close))
        return _either("and .Thinking (gt $i $question)", lead + shown + _text(rest), without)

    def _call(self) -> str:
        """Ollama learns a call's marker from the first text after `.ToolCalls`."""
        calls, name = self._calls, "{{ .Function.Name }}"
        if isinstance(tags := calls.arguments, Tags):
            key = _text(tags.key_open) + "{{ $key }}" + _text("".join(tags.key_close))
            value = _A_VALUE + _text("".join([tags.value_close, *tags.gap]))
            each = "{{ range $key, $value := .Function.Arguments }}" + key + value + "{{ end }}"
            body = name + _text("".join(calls.middle)) + each
        else:
            keys = calls.arguments
            assert isinstance(keys, NamedJson)
            arguments = "{{ json .Function.Arguments }}"
            body = f'{{"{keys.name_key}": "{name}", "{keys.arguments_key}": {arguments}}}'
        call = _text("".join(calls.opening)) + body + _text("".join(calls.closing))
        return _either(".ToolCalls", "{{ range .ToolCalls }}" + call + "{{ end }}")

    def _ending(self, role: str, opens_thought: bool) -> str:
        """What follows the last message: the start of the model's turn."""

        def start(**arguments: bool) -> str:
            if role == "tool":
                return self._after_calls([], **arguments)[-1]
            return self._between([USER], (), None, **arguments)[-1]

        on, off = start(), start(enable_thinking=False)
        if thought := self._thought:
            if opens_thought and not on.rstrip().endswith(thought.open):
                on += "\n" + thought.open
            if off.rstrip().endswith(thought.open):
                off += thought.close
        return _either("and $.IsThinkSet (not $.Think)", _text(off), _text(on))

    def _after_calls(self, later: Sequence[Any], **arguments: bool) -> list[str]:
        """The markup from the end of two calls on: to each result, and to each `later` message."""
        calls = [probes.call(n, _TOOL, {_KEY: _VALUE}) for n in range(2)]
        results = [
            {"role": "tool", "tool_call_id": c["id"], "content": "ProbeResult"} for c in calls
        ]
        caller = {"role": "assistant", "content": "", "tool_calls": calls}
        text = self._render([USER, caller, *results, *later], _TOOLS, None, **arguments)
        first, *rest = _PROBES.split(text.rpartition(_VALUE)[2])
        return [first.removeprefix(_end_of_call(self._own_calls)), *rest]

    def _between(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] = (),
        by: Renderer | None = None,
        **arguments: bool,
    ) -> list[str]:
        """The markup before, between and after the messages' texts."""
        pieces = _PROBES.split(self._render(messages, tools, by, **arguments))
        if len(pieces) != 1 + sum(1 + ("reasoning_content" in message) for message in messages):
            raise self._untranslatable("it repeats or drops a message")
        return pieces

    def _render(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] = (),
        by: Renderer | None = None,
        **arguments: bool,
    ) -> str:
        parts = (by or self._own).render(read_messages(messages), tools, arguments)
        return "".join(
            self._spellings[part] if isinstance(part, int) else str(part) for part in parts
        )

    def _untranslatable(self, cause: str) -> UnsupportedError:
        return UnsupportedError(
            f"The chat template from {self._origin} cannot be put in Go: {cause}."
        )


def _end_of_call(syntax: Calls) -> str:
    call = {"name": _TOOL, "arguments": {_KEY: _VALUE}}
    return spell_calls(syntax, [call]).rpartition(_VALUE)[2]


def _after(by_role: Mapping[str, str]) -> str:
    return "".join(_either(f'eq $previous "{role}"', text) for role, text in by_role.items())


def _either(condition: str, then: str, otherwise: str = "") -> str:
    return f"{{{{ if {condition} }}}}{then}{otherwise and '{{ else }}'}{otherwise}{{{{ end }}}}"


def _text(text: str) -> str:
    """Keep a brace from beginning an action, and three quotes from ending a Modelfile's string."""
    return re.sub(r'\{(?=\{|$)|"(?="")', lambda found: f"{{{{ `{found[0]}` }}}}", text)
