"""Open a GGUF as one model."""

__all__: list[str] = []
