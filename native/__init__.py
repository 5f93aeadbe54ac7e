"""Every call into llama.cpp and ggml. The libraries load on first use, not on import."""

__all__: list[str] = []
