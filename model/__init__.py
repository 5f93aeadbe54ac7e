"""Open a GGUF as one model."""
