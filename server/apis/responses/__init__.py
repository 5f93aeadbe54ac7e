"""OpenAI's Responses API. The server stores no responses."""

from ..dialect import Dialect
from ..openai.wire import error_document
from .exchange import ResponseExchange, count_tokens

RESPONSES = Dialect(ResponseExchange, error_document)
INPUT_TOKENS = Dialect(count_tokens, error_document)

__all__ = ["INPUT_TOKENS", "RESPONSES"]
