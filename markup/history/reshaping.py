"""Merge, split and reorder messages, for templates that take only some sequences of roles."""

from collections.abc import Callable, Sequence
from itertools import groupby

from ..messages.reading import ChatItem


def last_user_index(messages: Sequence[ChatItem]) -> int:
    """Return the index of the user's last message, or -1 if there is none."""
    return max((n for n, message in enumerate(messages) if message["role"] == "user"), default=-1)


def with_one_system(messages: list[ChatItem]) -> list[ChatItem]:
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


def with_system_as_user(messages: list[ChatItem]) -> list[ChatItem]:
    """Put the system message at the start of the user's first one."""
    if messages[0]["role"] != "system":
        return messages
    return [*with_runs_joined([{**messages[0], "role": "user"}, *messages[1:2]]), *messages[2:]]


def with_runs_joined(
    messages: list[ChatItem], role: str = "user", join: Callable[[list[str]], str] = "\n\n".join
) -> list[ChatItem]:
    """Turn each run of messages that have this role into one message of the user's."""
    result: list[ChatItem] = []
    for has_role, run in groupby(messages, lambda message: message["role"] == role):
        if has_role:
            result.append({"role": "user", "content": join([m["content"] for m in run])})
        else:
            result += run
    return result


def alternating(messages: list[ChatItem], blank: str) -> list[ChatItem]:
    """Make the user speak first and the roles take turns, by adding messages that are `blank`."""
    result: list[ChatItem] = []
    last = "system"
    for message in with_runs_joined(messages):
        role = message["role"]
        if role == "assistant" and last in ("system", "assistant"):
            result.append({"role": "user", "content": blank})
        elif role == "user" and last == "tool":
            result.append({"role": "assistant", "content": blank})
        is_empty = not (message["content"] or "tool_calls" in message)
        result.append({**message, "content": blank} if is_empty else message)
        last = role
    if not any(message["role"] == "user" for message in result):
        result.append({"role": "user", "content": blank})
    return result


def with_one_call_each(messages: list[ChatItem]) -> list[ChatItem]:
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
