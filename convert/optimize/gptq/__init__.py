"""Round a whole model with error feedback, one matrix after another."""
