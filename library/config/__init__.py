"""The user's config file: names and settings for models, and folders that join the library."""
