"""Round a matrix with error feedback, into the blocks of ggml's own types."""
