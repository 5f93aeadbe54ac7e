"""Read files from the Hugging Face Hub."""
