"""Anthropic's shapes for errors, usage and models."""

from datetime import UTC, datetime

from ....chat import Usage
from ...errors import ApiError
from ..dialect import Json

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def error_document(error: ApiError) -> Json:
    """Write an error in Anthropic's shape."""
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    details = {"type": _ERROR_TYPES.get(error.status, usual), "message": str(error)}
    return {"type": "error", "error": details}


def usage_document(usage: Usage) -> Json:
    """Write usage in Anthropic's shape, where three counts add up to the length of the prompt."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


def model_document(name: str, created: int, context_size: int | None) -> Json:
    """Describe a model in Anthropic's shape."""
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": context_size,
    }
