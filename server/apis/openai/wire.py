"""The shapes that OpenAI's two APIs have in common."""

import secrets
import time
from collections.abc import Iterator

from ....chat import Usage
from ...errors import ApiError
from ..dialect import Exchange, Json, frame

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_document(error: ApiError) -> Json:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    return {
        "error": {"message": str(error), "type": kind, "param": error.field, "code": error.code}
    }


class CompletionFrames(Exchange):
    """The keep-alive and error frames that chat completions and completions share."""

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def error_frame(self, error: ApiError) -> str:
        return frame(error_document(error))


def usage_document(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


class Envelope:
    """Wraps a choice in the id, model and time that a completion and its chunks carry."""

    def __init__(self, prefix: str, model: str, kind: str, *, streams_usage: bool) -> None:
        id, created = f"{prefix}-{secrets.token_hex(12)}", int(time.time())
        self._fields = {"id": id, "object": kind, "created": created, "model": model}
        self._streams_usage = streams_usage

    def whole(self, choice: Json, usage: Usage) -> Json:
        return {**self._around(choice), "usage": usage_document(usage)}

    def chunk(self, choice: Json) -> str:
        return frame(self._around(choice))

    def last_chunks(self, choice: Json, usage: Usage) -> Iterator[str]:
        yield self.chunk(choice)
        if self._streams_usage:
            yield frame({**self._fields, "choices": [], "usage": usage_document(usage)})
        yield "data: [DONE]\n\n"

    def _around(self, choice: Json) -> Json:
        choice = {"index": 0, "logprobs": None, "finish_reason": None, **choice}
        return {**self._fields, "choices": [choice]}
