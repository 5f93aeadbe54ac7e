"""Read a checkpoint or a GGUF as one model's content."""
