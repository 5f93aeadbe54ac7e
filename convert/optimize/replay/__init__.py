"""Compute llama.cpp's graph of a model a node at a time, for the search's probes and for GPTQ."""
