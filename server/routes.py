"""Which API each path speaks."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from .apis import anthropic, openai, responses
from .errors import ApiError
from .responding import json_response

DIALECTS = {
    "/chat/completions": openai.CHAT_COMPLETIONS,
    "/completions": openai.COMPLETIONS,
    "/messages": anthropic.MESSAGES,
    "/messages/count_tokens": anthropic.COUNT_TOKENS,
    "/responses": responses.RESPONSES,
}
PREFIXES = ("/v1", "")  # clients differ on whether /v1 is part of the base URL


def is_anthropic(scope: Scope) -> bool:
    """Both APIs have /v1/models, so there only a header tells them apart."""
    is_messages = scope["path"].removeprefix("/v1").startswith("/messages")
    return is_messages or "anthropic-version" in Headers(scope=scope)


def error_response(scope: Scope, error: ApiError) -> Response:
    """For a request that reaches no dialect."""
    dialect = anthropic.MESSAGES if is_anthropic(scope) else openai.CHAT_COMPLETIONS
    return json_response(dialect.error_document(error), error.status)
