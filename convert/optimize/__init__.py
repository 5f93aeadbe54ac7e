"""Make a model better for its size: calibration, the search for a mix, and GPTQ."""
