"""Rewrite a history for its template, and render it as a prompt. `steps.py` has the order."""
