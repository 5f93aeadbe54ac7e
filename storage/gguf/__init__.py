"""The GGUF format: its header, and the names and layout of a split model's shards."""
