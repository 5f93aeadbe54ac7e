"""Rules about files that an earlier converter, or another program's, wrote in its own way."""

from ...model.spellings import find_spelling
from ..findings import CheckedModel, Fault, Faults, rule


@rule("spelling", "error")
def spelling(model: CheckedModel) -> Faults:
    """A model or a projector has keys that llama.cpp reads under other names, as an early
    GLM-5.3-Flash and Ollama's GLM-4.7-Flash have. glmtool itself runs it as it is."""
    found = find_spelling(model.header, model.tensors)
    # A file in a fork's types runs only in that fork, which must still find its keys.
    if found and not (found.obstacle or model.has_unrepaired("tensor-type-unknown")):
        evidence = f"It is {found.name}, whose keys llama.cpp reads under other names."
        yield Fault(evidence, found.changes(model.header))


@rule("tensors-foreign", "error", "Run it with the program that it is for, or convert it again.")
def tensors_foreign(model: CheckedModel) -> Faults:
    """The file is for another program, and its tensors differ from llama.cpp's as well as its
    keys."""
    if (found := find_spelling(model.header, model.tensors)) and found.obstacle:
        yield Fault(f"It is {found.name}: {found.obstacle}.")
