"""OpenAI's chat completions and completions."""

from ..dialect import Dialect
from .chat import ChatExchange
from .completions import CompletionExchange
from .wire import error_document

CHAT_COMPLETIONS = Dialect(ChatExchange, error_document)
COMPLETIONS = Dialect(CompletionExchange, error_document)

__all__ = ["CHAT_COMPLETIONS", "COMPLETIONS"]
