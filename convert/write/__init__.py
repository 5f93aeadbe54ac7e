"""Plan a model's files, and write them."""
