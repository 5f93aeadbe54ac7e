"""OpenAI's Responses, with nothing stored."""

from ..dialect import Dialect
from ..openai.wire import error_document
from .exchange import ResponseExchange

RESPONSES = Dialect(ResponseExchange, error_document)

__all__ = ["RESPONSES"]
