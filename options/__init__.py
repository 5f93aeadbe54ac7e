"""Every option of the library and the command line, declared once, in frozen dataclasses.

Each declared field becomes a flag of each verb that takes its group. This package imports nothing
slow, so `--help` starts at once.
"""
