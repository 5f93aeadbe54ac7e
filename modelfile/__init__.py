"""Open a GGUF as one model, and find the files that a user's name for a model stands for."""

__all__: list[str] = []
