"""A text in many languages and scripts, with code, numbers and odd spacing."""

from importlib.resources import files

# It is read as bytes, because its odd line ends are a part of it.
TEXT = files(str(__package__)).joinpath("sample_text.txt").read_bytes().decode()
