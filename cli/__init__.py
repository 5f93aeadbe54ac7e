"""The command line: one module a verb, and the only code that prints or exits.

A verb imports the library inside its function, so that `--help` starts at once.
"""

__all__: list[str] = []
