"""Every call into llama.cpp and ggml. libllama loads on first use, not on import."""
