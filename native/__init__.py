"""Every call into llama.cpp and ggml. libllama loads on first use, not on import."""

__all__: list[str] = []
