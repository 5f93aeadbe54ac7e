"""The flags that several verbs share, and that only the command line has."""

from typing import Annotated

from ..options.declare import Flag

ANY_GGUF = "A GGUF or any shard of one: a path, owner/repo[:Q4_K_M], or a link to the Hub."
GgufName = Annotated[str, Flag("FILE", ANY_GGUF)]
AsJson = Annotated[bool, Flag("--json", "Print the result as JSON.")]
Verbose = Annotated[
    bool, Flag("-v --verbose", "Say which code encoded each type. In a dry run, list the tensors.")
]
