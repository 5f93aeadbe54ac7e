"""Ollama's shapes for errors, times and models."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gguf import Keys, LlamaFileType

from ...errors import ApiError
from ..dialect import Json

API_VERSION = "0.12.11"
"""The Ollama whose routes these are. Clients compare it, to decide what they may send."""


def error_document(error: ApiError) -> Json:
    """Write an error in Ollama's shape, with our code beside it."""
    return {"error": str(error), "code": error.code}


def timestamp(seconds: float) -> str:
    """Write seconds since 1970 as RFC 3339 does."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    """Write a duration in Ollama's unit."""
    return round(seconds * 1e9)


def digest_of(identity: object) -> str:
    """Return something in the shape of a manifest's hash, which changes when `identity` does."""
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def details_document(metadata: Mapping[str, Any], parameters: int) -> Json:
    """Write the `details` of a model."""
    family, kind = metadata.get(Keys.General.ARCHITECTURE, ""), ""
    with suppress(ValueError):
        kind = LlamaFileType(metadata.get(Keys.General.FILE_TYPE)).name.partition("_")[2]
    size = f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.0f}M"
    return {
        "parent_model": "",
        "format": "gguf",
        "family": family,
        "families": [family],
        "parameter_size": size,
        "quantization_level": kind,
    }
