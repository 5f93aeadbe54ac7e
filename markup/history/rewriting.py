"""Rewrite OpenAI-style messages in the form that a template understands, losing nothing."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from ...report import UnsupportedError
from ...storage.json_text import to_json
from ..formats.known import GENERIC
from ..formats.spelling import spell_calls
from ..formats.syntax import Format
from ..messages.reading import LOST_CALL, ChatItem, call_of
from ..templates.abilities import Abilities
from ..templates.template import Template
from . import reshaping
from .declarations import simplified
from .teaching import results_as_text, tool_description

_AS_TEXT = "result as text"  # a role that no message can have, until the results are joined
_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}


@dataclass(frozen=True, kw_only=True)
class FallbackLevel:
    """How much of a conversation is taken out of the template's hands."""

    is_regular: bool = False
    """The roles take turns, `tools` is a list, and each has a description and parameters."""
    describes_tools: bool = False
    spells_calls: bool = False


FALLBACK_LEVELS = (
    FallbackLevel(),
    FallbackLevel(is_regular=True),
    FallbackLevel(is_regular=True, describes_tools=True),
    FallbackLevel(is_regular=True, spells_calls=True),
    FallbackLevel(is_regular=True, describes_tools=True, spells_calls=True),
)
"""What to try, in order, until the template stops refusing."""


class Recaster:
    """Rewrites messages and tools to suit what one template can render."""

    def __init__(self, template: Template, format: Format) -> None:
        self._format, self._origin = format, template.origin
        self._can = Abilities(template)

    def recast(
        self,
        messages: list[ChatItem],
        tools: list[ChatItem],
        level: FallbackLevel,
        *,
        keep_thoughts: bool,
        blank: str,
        glue: str,
    ) -> tuple[list[ChatItem], list[ChatItem] | None]:
        """Return the rewritten messages, and the value of the template's variable `tools`.

        The caller takes two characters out of the rendered text: `blank`, and `glue` together with
        the white space before it.
        """
        can = self._can
        describes = level.describes_tools or self._format.is_generic
        has_calls = any(m["role"] == "tool" or "tool_calls" in m for m in messages)
        is_native = has_calls and self._renders_calls and not level.spells_calls
        is_native = is_native and ((bool(tools) and not describes) or can.calls_without_tools)

        if any(m["role"] == "system" for m in messages[1:]) and not can.later_system:
            messages = reshaping.with_one_system(messages)
        messages = list(self._paired(messages, is_native=is_native))
        if is_native and any(map(self._splits, messages)):
            messages = reshaping.with_one_call_each(messages)
        last_user = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=-1)
        recast = []
        for index, message in enumerate(messages):
            match message["role"]:
                case "assistant":
                    reply = self._reply(message, keep_thoughts or index > last_user)
                    recast += [self._native(reply)] if is_native else self._spelled(reply, glue)
                case "tool":
                    role = self._result_role(level, is_native=is_native)
                    # glm-4-9b-chat leaves out a message with no content.
                    recast.append({**message, "role": role, "content": message["content"] or blank})
                case role if role in ("system", "user", _AS_TEXT) or can.role(role):
                    recast.append(message)
                case role:
                    raise UnsupportedError(
                        f"The chat template from {self._origin} would leave out the message whose "
                        f"role is {role!r}.",
                        "Use system, user, assistant or tool.",
                    )
        recast, declared = _with_results_joined(recast), None
        if tools:
            recast, declared = self._declare(recast, tools, level, blank)
        if recast[0]["role"] == "system" and not can.system:
            recast = reshaping.with_system_as_user(recast)
        if level.is_regular:
            recast, declared = reshaping.alternating(recast, blank), declared or []
        return can.completed(recast), declared

    def rewrites(self, message: ChatItem) -> bool:
        """True if the template must render this reply, so that its sampled ids are of no use."""
        if "tool_calls" not in message or not self._renders_calls:
            return False
        # The id that the model wrote is not the one by which the result names the call.
        return self._splits(message) or self._can.shows_ids

    @property
    def _renders_calls(self) -> bool:
        return not self._format.is_generic and self._can.calls

    @property
    def _shows_stray_results(self) -> bool:
        return self._can.stray_results and self._can.any_id

    def _splits(self, message: ChatItem) -> bool:
        return len(message.get("tool_calls", ())) > 1 and not self._can.several_calls

    def _paired(self, messages: list[ChatItem], *, is_native: bool) -> Iterator[ChatItem]:
        """Give each result its call's id. Where ids are missing, the order decides."""
        shortened = _nine_characters if is_native and not self._can.any_id else str
        unanswered: list[str] = []
        for index, message in enumerate(messages):
            if message["role"] != "tool":
                calls = [
                    {**call, "id": shortened(call.get("id", f"{index:05}{n:04}"))}
                    for n, call in enumerate(message.get("tool_calls", ()))
                ]
                unanswered = [call["id"] for call in calls]
                yield {**message, "tool_calls": calls} if calls else message
            elif LOST_CALL in message and is_native and not self._shows_stray_results:
                # The template needs a call before it, or the result would be the user's text.
                id = shortened(f"{index:09}")
                call = call_of(id, str(message[LOST_CALL]), {})
                yield {"role": "assistant", "content": "", "tool_calls": [call]}
                yield {**message, "tool_call_id": id}
            elif unanswered and LOST_CALL not in message:
                id = shortened(message.get("tool_call_id", ""))
                at = unanswered.index(id) if id in unanswered else 0
                yield {**message, "tool_call_id": unanswered.pop(at)}
            elif is_native and not self._shows_stray_results:
                yield {**message, "role": _AS_TEXT}
            else:
                yield message

    def _reply(self, message: ChatItem, keeps_thought: bool) -> ChatItem:
        thought, reasoning = self._format.thought, message.get("reasoning_content")
        if not (reasoning and thought and keeps_thought) or self._can.reasoning:
            return message
        pieces = [thought.open, thought.label, reasoning, *thought.closing, message["content"]]
        return {**message, "content": "".join(pieces)}

    def _native(self, message: ChatItem) -> ChatItem:
        if "tool_calls" not in message:
            return message
        message, reasoning = dict(message), message.get("reasoning_content")
        if reasoning and message["content"] and (channels := self._format.channels):
            # The template refuses both, but the format has a channel for each.
            aside = "".join([*channels.next_message, *channels.header(channels.aside)])
            message.update(reasoning_content=reasoning + aside + message["content"], content="")
        if self._can.arguments == "text":
            message["tool_calls"] = list(map(_with_arguments_as_text, message["tool_calls"]))
        return message

    def _spelled(self, message: ChatItem, glue: str) -> list[ChatItem]:
        if "tool_calls" not in message:
            return [message]
        message, format = dict(message), self._format
        syntax = format.calls if format.calls and not format.channels else GENERIC.calls
        functions = [call["function"] for call in message.pop("tool_calls")]
        assert syntax
        if not format.separator or syntax.lead:
            return [{**message, "content": message["content"] + spell_calls(syntax, functions)}]
        messages = [message] if message["content"] else []
        for function in functions:
            text = spell_calls(syntax, [function])
            name, _, body = text.partition("\n")
            fields = {"metadata": name, "content": body} if self._can.metadata else {}
            messages.append({"role": "assistant", "content": glue + text, **fields})
        return messages

    def _result_role(self, level: FallbackLevel, *, is_native: bool) -> str:
        can, format = self._can, self._format
        role = "tool" if is_native else format.result_role
        if not is_native and (level.spells_calls or can.calls):
            return _AS_TEXT
        # A template that prints any role does not show that its model has seen this one.
        is_unseen = format.is_generic and not can.tool_place and can.role("unheard_of")
        return role if can.role(role) and not is_unseen else _AS_TEXT

    def _declare(
        self, messages: list[ChatItem], tools: list[ChatItem], level: FallbackLevel, blank: str
    ) -> tuple[list[ChatItem], list[ChatItem] | None]:
        format = self._format
        place = None if level.describes_tools or format.is_generic else self._can.tool_place
        if level.is_regular:
            tools = _with_defaults(tools, description="", parameters=_NO_PARAMETERS)
        elif format.channels:  # its template fails on a tool with no description
            tools = _with_defaults(tools, description="")
        if place == "variable":
            if not self._can.references:
                tools = [{**t, "function": simplified(t["function"], blank)} for t in tools]
            return messages, tools
        has_system = messages[0]["role"] == "system"
        system: ChatItem = dict(messages[0]) if has_system else {"role": "system", "content": ""}
        if place:
            system[place] = tools if place == "tools" else to_json(tools)
        elif format.calls:
            texts = filter(None, [system["content"], tool_description(format, tools)])
            system["content"] = ("\n" if format.tool_prompt else "\n\n").join(texts)
        else:
            raise UnsupportedError(
                f"The chat template from {self._origin} cannot take tools, and the reply format "
                f"{format.name} has no syntax for calls.",
                "Leave out --format.",
            )
        return [system, *messages[has_system:]], None


def _with_results_joined(messages: list[ChatItem]) -> list[ChatItem]:
    result: list[ChatItem] = []
    for is_text, run in groupby(messages, lambda message: message["role"] == _AS_TEXT):
        neighbours = list(run)
        result += [results_as_text(neighbours)] if is_text else neighbours
    return result


def _with_defaults(tools: list[ChatItem], **fields: object) -> list[ChatItem]:
    return [{**tool, "function": {**fields, **tool["function"]}} for tool in tools]


def _with_arguments_as_text(call: ChatItem) -> ChatItem:
    function = call["function"]
    return {**call, "function": {**function, "arguments": to_json(function["arguments"])}}


def _nine_characters(id: str) -> str:
    if len(id) == 9 and id.isalnum():
        return id
    return hashlib.sha256(id.encode(errors="surrogatepass")).hexdigest()[:9]
