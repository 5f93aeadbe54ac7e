"""A Hugging Face checkpoint's files: config, weights, templates and model card."""
