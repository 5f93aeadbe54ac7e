"""Choose a build of llama.cpp for this machine, prove that it works, and only then install it.

A clone's first run uses this before any package is installed, so it imports only Python's own.
"""
