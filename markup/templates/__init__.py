"""Chat templates: their sandbox, and what each can do."""
