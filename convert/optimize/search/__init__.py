"""Find the best mix of types for a target size. search.py has the steps."""
