"""OpenAI's Responses API. The server stores no responses."""

from ..dialect import Dialect
from ..openai.wire import error_document
from .exchange import ResponseExchange

RESPONSES = Dialect(ResponseExchange, error_document)

__all__ = ["RESPONSES"]
