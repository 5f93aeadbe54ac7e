"""Rewrite thoughts, calls and results in the form that a template understands."""

import hashlib
from collections.abc import Iterator

from ...report import UnsupportedError
from ...storage.json_text import to_json
from ..formats.known import GENERIC
from ..formats.spelling import spell_calls
from ..messages.reading import LOST_CALL, ChatItem, call_of
from .reshaping import last_user_index, with_runs_joined
from .target import Target
from .teaching import results_as_text

_AS_TEXT = "result as text"  # a role that no message can have, until the results are joined


def paired_with_results(
    messages: list[ChatItem], target: Target, *, is_native: bool
) -> Iterator[ChatItem]:
    """Give each result its call's id. Where ids are missing, the order decides."""
    can = target.can
    shortened = _nine_characters if is_native and not can.any_id else str
    unanswered: list[str] = []
    for index, message in enumerate(messages):
        if message["role"] != "tool":
            calls = [
                {**call, "id": shortened(call.get("id", f"{index:05}{n:04}"))}
                for n, call in enumerate(message.get("tool_calls", ()))
            ]
            unanswered = [call["id"] for call in calls]
            yield {**message, "tool_calls": calls} if calls else message
        elif unanswered and LOST_CALL not in message:
            id = shortened(message.get("tool_call_id", ""))
            at = unanswered.index(id) if id in unanswered else 0
            yield {**message, "tool_call_id": unanswered.pop(at)}
        elif not is_native or (can.stray_results and can.any_id):
            yield message
        elif LOST_CALL in message:
            # The template needs a call before it, or the result would be the user's text.
            id = shortened(f"{index:09}")
            call = call_of(id, str(message[LOST_CALL]), {})
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
            yield {**message, "tool_call_id": id}
        else:
            yield {**message, "role": _AS_TEXT}


def with_thoughts_inlined(messages: list[ChatItem], target: Target) -> list[ChatItem]:
    """Put each thought that is to be kept in its reply's content, if the template shows none."""
    thought, messages = target.format.thought, messages[:]
    for index in range(0 if target.keep_thoughts else last_user_index(messages) + 1, len(messages)):
        message = messages[index]
        reasoning = message["role"] == "assistant" and message.get("reasoning_content")
        if reasoning and thought and not target.can.reasoning:
            pieces = [thought.open, thought.label, reasoning, *thought.closing, message["content"]]
            messages[index] = {**message, "content": "".join(pieces)}
    return messages


def with_calls_and_results(
    messages: list[ChatItem], target: Target, *, is_native: bool
) -> list[ChatItem]:
    """Write calls as the template's own fields if `is_native`, or else as text. Results follow."""
    result: list[ChatItem] = []
    for message in messages:
        match message["role"]:
            case "assistant" if "tool_calls" in message:
                result += [_native(message, target)] if is_native else _spelled(message, target)
            case "tool":
                role = _result_role(target, is_native=is_native)
                content = message["content"] or target.blank  # glm-4-9b-chat drops an empty one
                result.append({**message, "role": role, "content": content})
            case role if role in ("system", "user", "assistant", _AS_TEXT) or target.can.role(role):
                result.append(message)
            case role:
                raise UnsupportedError(
                    f"The chat template from {target.can.template.origin} would leave out the "
                    f"message whose role is {role!r}.",
                    "Use system, user, assistant or tool.",
                )
    return with_runs_joined(result, _AS_TEXT, results_as_text)


def _native(message: ChatItem, target: Target) -> ChatItem:
    message, reasoning = dict(message), message.get("reasoning_content")
    if reasoning and message["content"] and (channels := target.format.channels):
        # The template refuses both, but the format has a channel for each.
        aside = "".join([*channels.next_message, *channels.header(channels.aside)])
        message.update(reasoning_content=reasoning + aside + message["content"], content="")
    if target.can.arguments == "text":
        message["tool_calls"] = list(map(_with_arguments_as_text, message["tool_calls"]))
    return message


def _spelled(message: ChatItem, target: Target) -> list[ChatItem]:
    message, format = dict(message), target.format
    syntax = format.calls if format.calls and not format.channels else GENERIC.calls
    functions = [call["function"] for call in message.pop("tool_calls")]
    assert syntax
    if not format.separator or syntax.lead:
        return [{**message, "content": message["content"] + spell_calls(syntax, functions)}]
    messages = [message] if message["content"] else []
    for function in functions:
        text = spell_calls(syntax, [function])
        name, _, body = text.partition("\n")
        fields = {"metadata": name, "content": body} if target.can.metadata else {}
        messages.append({"role": "assistant", "content": target.glue + text, **fields})
    return messages


def _result_role(target: Target, *, is_native: bool) -> str:
    can, format = target.can, target.format
    role = "tool" if is_native else format.result_role
    if not is_native and (target.level.spells_calls or can.calls):
        return _AS_TEXT
    # A template that prints any role does not show that its model has seen this one.
    is_unseen = format.is_generic and not can.tool_place and can.role("unheard_of")
    return role if can.role(role) and not is_unseen else _AS_TEXT


def _with_arguments_as_text(call: ChatItem) -> ChatItem:
    function = call["function"]
    return {**call, "function": {**function, "arguments": to_json(function["arguments"])}}


def _nine_characters(id: str) -> str:
    if len(id) == 9 and id.isalnum():
        return id
    return hashlib.sha256(id.encode(errors="surrogatepass")).hexdigest()[:9]
