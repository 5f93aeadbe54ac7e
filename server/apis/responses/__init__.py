"""OpenAI's Responses API. The server stores no responses."""
