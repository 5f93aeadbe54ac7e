"""Rewrite OpenAI-style messages in the form that a template understands, losing nothing."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn

from ..report import UnsupportedError
from ..storage.json_text import to_json
from .abilities import Abilities
from .declarations import simplified
from .spelling import spell_calls
from .syntax import Format
from .template import Template

ChatItem = dict[str, Any]
"""A checked message or tool declaration, as the dictionary that a template gets."""


class Recaster:
    """Rewrites messages and tools to suit what one template can render."""

    def __init__(self, template: Template, format: Format) -> None:
        self._format, self._origin = format, template.origin
        self._can = Abilities(template)
        self._takes_role = lru_cache(16)(self._can.role)

    def recast(
        self,
        messages: list[ChatItem],
        tools: list[ChatItem],
        *,
        keep_thoughts: bool,
        blank: str,
        glue: str,
    ) -> tuple[list[ChatItem], list[ChatItem] | None]:
        """Return the rewritten messages, and the value of the template's variable `tools`.

        The caller takes two characters out of the rendered text: `blank`, and `glue` together with
        the white space before it.
        """
        if any(m["role"] == "system" for m in messages[1:]) and not self._can.later_system:
            messages = _with_one_system(messages)
        messages = list(self._paired(messages))
        if any(map(self.splits, messages)):
            messages = _with_one_call_each(messages)
        last_user = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=-1)
        recast = []
        for index, message in enumerate(messages):
            match message["role"]:
                case "assistant":
                    recast += self._reply(message, keep_thoughts or index > last_user, glue)
                case "tool":
                    recast.append(self._result(message, blank))
                case role if role in ("system", "user") or self._takes_role(role):
                    recast.append(message)
                case role:
                    raise UnsupportedError(
                        f"The chat template from {self._origin} would leave out the message whose "
                        f"role is {role!r}.",
                        "Use system, user, assistant or tool.",
                    )
        return self._declare(recast, tools, blank) if tools else (recast, None)

    def splits(self, message: ChatItem) -> bool:
        """True if the message must be split, because the template takes one call a message."""
        has_several = len(message.get("tool_calls", ())) > 1
        return has_several and self._can.calls and not self._can.several_calls

    def _paired(self, messages: list[ChatItem]) -> Iterator[ChatItem]:
        """Give each result its call's id. Where ids are missing, the order decides."""
        unanswered: list[str] = []
        for index, message in enumerate(messages):
            if message["role"] != "tool":
                numbered = enumerate(message.get("tool_calls", ()))
                calls = [{"id": f"{index:05}{n:04}", **call} for n, call in numbered]
                unanswered = [call["id"] for call in calls]
                yield {**message, "tool_calls": calls} if calls else message
            elif unanswered:
                id = message.get("tool_call_id")
                at = unanswered.index(id) if id in unanswered else 0
                yield {**message, "tool_call_id": unanswered.pop(at)}
            elif self._can.calls and not self._can.stray_results:
                raise UnsupportedError(
                    f"The chat template from {self._origin} takes a tool's result only straight "
                    "after the call that it answers, and this history has one elsewhere."
                )
            else:
                yield message

    def _reply(self, message: ChatItem, keeps_thought: bool, glue: str) -> list[ChatItem]:
        message, format = dict(message), self._format
        thought, reasoning = format.thought, message.get("reasoning_content")
        if reasoning and thought and keeps_thought and not self._can.reasoning:
            pieces = [thought.open, thought.label, reasoning, *thought.closing, message["content"]]
            message["content"] = "".join(pieces)
        if "tool_calls" not in message:
            return [message]
        if reasoning and message["content"] and (channels := format.channels):
            # The template refuses both, but the format has a channel for each.
            aside = "".join([*channels.next_message, *channels.header(channels.aside)])
            message.update(reasoning_content=reasoning + aside + message["content"], content="")
        return [message] if self._can.calls else self._spell_calls(message, glue)

    def _spell_calls(self, message: ChatItem, glue: str) -> list[ChatItem]:
        syntax = self._format.calls or self._refuse("tool calls")
        functions = [call["function"] for call in message.pop("tool_calls")]
        if syntax.opening:
            return [{**message, "content": message["content"] + spell_calls(syntax, functions)}]
        messages = [message] if message["content"] else []
        for function in functions:
            text = spell_calls(syntax, [function])
            name, _, body = text.partition("\n")
            fields = {"metadata": name, "content": body} if self._can.metadata else {}
            messages.append({"role": "assistant", "content": glue + text, **fields})
        return messages

    def _result(self, message: ChatItem, blank: str) -> ChatItem:
        role = "tool" if self._can.calls else self._format.result_role
        if not self._takes_role(role):
            self._refuse("a tool's results")
        # glm-4-9b-chat leaves out a message with no content.
        return {**message, "role": role, "content": message["content"] or blank}

    def _declare(
        self, messages: list[ChatItem], tools: list[ChatItem], blank: str
    ) -> tuple[list[ChatItem], list[ChatItem] | None]:
        if self._format.channels:  # its template fails on a tool with no description
            tools = [{**t, "function": {"description": "", **t["function"]}} for t in tools]
        if self._can.tool_place == "variable":
            if not self._can.references:
                tools = [{**t, "function": simplified(t["function"], blank)} for t in tools]
            return messages, tools
        has_system = messages[0]["role"] == "system"
        system: ChatItem = dict(messages[0]) if has_system else {"role": "system", "content": ""}
        if place := self._can.tool_place:
            system[place] = tools if place == "tools" else to_json(tools)
        else:
            prompt = self._format.tool_prompt or self._refuse("tools")
            listing = json.dumps([tool["function"] for tool in tools], indent=4, ensure_ascii=False)
            system["content"] = "\n".join(filter(None, [system["content"], prompt + listing]))
        return [system, *messages[has_system:]], None

    def _refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(
            f"The chat template from {self._origin} cannot take {what}: the model would never see "
            "them.",
            "Use a model that calls tools, or give a template with --chat-template-file.",
        )


def _with_one_system(messages: list[ChatItem]) -> list[ChatItem]:
    """Merge later system messages into their neighbours. Moving them would lose the cache."""
    result: list[ChatItem] = []
    held: list[str] = []
    for message in messages:
        if message["role"] == "system":
            held.append(message["content"])
            continue
        if message["role"] != "tool":  # nothing may come between a call and its results
            _add_system_texts(result, held)
            held = []
        result.append(message)
    _add_system_texts(result, held)
    return result


def _add_system_texts(messages: list[ChatItem], texts: list[str]) -> None:
    if not texts:
        return
    if messages and messages[-1]["role"] != "assistant":
        messages[-1] = {**messages[-1], "content": "\n\n".join([messages[-1]["content"], *texts])}
    else:
        messages.append({"role": "user" if messages else "system", "content": "\n\n".join(texts)})


def _with_one_call_each(messages: list[ChatItem]) -> list[ChatItem]:
    """Give each call its own message, followed by its result, as some templates require."""
    result: list[ChatItem] = []
    pending = messages[::-1]
    while pending:
        message = pending.pop()
        if len(calls := message.get("tool_calls", ())) < 2:
            result.append(message)
            continue
        results = []
        while pending and pending[-1]["role"] == "tool":
            results.append(pending.pop())
        for call in calls:
            result.append({**message, "tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            if answer := next((r for r in results if r.get("tool_call_id") == call["id"]), None):
                results.remove(answer)
                result.append(answer)
        result += results
    return result
