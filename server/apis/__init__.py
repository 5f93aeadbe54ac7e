"""The HTTP APIs, one package each, and the modules that they share."""
