"""Map each path to the API that it speaks."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from .apis import anthropic, llama_server, openai, responses
from .errors import ApiError
from .responding import json_response

DIALECTS = {
    "/chat/completions": openai.CHAT_COMPLETIONS,
    "/completions": openai.COMPLETIONS,
    "/messages": anthropic.MESSAGES,
    "/messages/count_tokens": anthropic.COUNT_TOKENS,
    "/responses": responses.RESPONSES,
    "/responses/input_tokens": responses.INPUT_TOKENS,
    "/tokenize": llama_server.TOKENIZE,
    "/detokenize": llama_server.DETOKENIZE,
    "/apply-template": llama_server.APPLY_TEMPLATE,
}
PREFIXES = ("/v1", "")  # clients differ on whether /v1 is part of the base URL


def is_anthropic(scope: Scope) -> bool:
    """True for Anthropic's API. Both APIs have /v1/models, so there a header decides."""
    is_messages = scope["path"].removeprefix("/v1").startswith("/messages")
    return is_messages or "anthropic-version" in Headers(scope=scope)


def error_response(scope: Scope, error: ApiError) -> Response:
    """Build the error response for a request that was refused before it reached an API."""
    dialect = anthropic.MESSAGES if is_anthropic(scope) else openai.CHAT_COMPLETIONS
    return json_response(dialect.error_document(error), error.status)
