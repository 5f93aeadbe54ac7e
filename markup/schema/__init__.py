"""Read a JSON Schema."""
