"""Calibrate during a conversion, and find the best mix of types for a target size."""
