"""Anthropic's Messages."""

from ..dialect import Dialect
from .messages import MessageExchange, count_tokens
from .wire import error_document, model_document

MESSAGES = Dialect(MessageExchange, error_document)
COUNT_TOKENS = Dialect(count_tokens, error_document)

__all__ = ["COUNT_TOKENS", "MESSAGES", "model_document"]
