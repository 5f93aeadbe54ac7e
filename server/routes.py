"""Map each path to the API that it speaks."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from .apis import llama_server
from .apis.anthropic import messages
from .apis.anthropic.wire import error_document as anthropic_error
from .apis.dialect import Dialect
from .apis.infill import InfillExchange
from .apis.ollama.wire import error_document as ollama_error
from .apis.openai.chat import ChatExchange
from .apis.openai.completions import CompletionExchange
from .apis.openai.wire import error_document as openai_error
from .apis.responses import exchange as responses
from .errors import ApiError
from .responding import json_response

DIALECTS = {
    "/chat/completions": Dialect(ChatExchange, openai_error),
    "/completions": Dialect(CompletionExchange, openai_error),
    "/infill": Dialect(InfillExchange, openai_error),
    "/messages": Dialect(messages.MessageExchange, anthropic_error),
    "/messages/count_tokens": Dialect(messages.count_tokens, anthropic_error),
    "/responses": Dialect(responses.ResponseExchange, openai_error),
    "/responses/input_tokens": Dialect(responses.count_tokens, openai_error),
    "/tokenize": Dialect(llama_server.tokenize, openai_error, llama_server.tokenize_input),
    "/detokenize": Dialect(llama_server.detokenize, openai_error, llama_server.detokenize_input),
    "/apply-template": Dialect(llama_server.apply_template, openai_error),
}
PREFIXES = ("/v1", "")  # clients differ on whether /v1 is part of the base URL


def is_anthropic(scope: Scope) -> bool:
    """True for Anthropic's API. Both APIs have /v1/models, so there a header decides."""
    is_messages = scope["path"].removeprefix("/v1").startswith("/messages")
    return is_messages or "anthropic-version" in Headers(scope=scope)


def error_response(scope: Scope, error: ApiError) -> Response:
    """Build the error response for a request that was refused before it reached an API."""
    error_document = anthropic_error if is_anthropic(scope) else openai_error
    error_document = ollama_error if scope["path"].startswith("/api/") else error_document
    return json_response(error_document(error), error.status)
