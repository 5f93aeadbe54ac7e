"""OpenAI's chat completions and completions."""

from ..dialect import Dialect
from .chat import ChatExchange
from .completions import CompletionExchange
from .wire import error_document, error_frame

CHAT_COMPLETIONS = Dialect(ChatExchange, error_document, error_frame)
COMPLETIONS = Dialect(CompletionExchange, error_document, error_frame)

__all__ = ["CHAT_COMPLETIONS", "COMPLETIONS"]
