"""GPTQ on one matrix. It reads no file and runs no model."""
