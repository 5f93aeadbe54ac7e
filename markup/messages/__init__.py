"""Messages, images and tools as OpenAI's clients send them."""
