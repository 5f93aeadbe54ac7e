"""Rewrite a history for its template, and render it as a prompt."""
