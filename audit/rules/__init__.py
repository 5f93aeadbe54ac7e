"""The rules of `check`, in the order that they run.

To add a rule, write one function in the module for its topic. Nothing else lists it.

    @rule("name-missing", "warning")
    def name_missing(model: CheckedModel) -> Faults:
        '''The model has no name.'''
        if model.value("general.name") is None:
            yield Fault("general.name is absent.", changes={"general.name": model.path.stem})

`repair` writes the fault's `changes`, and later rules see the metadata with them applied.
A rule that does not always give `changes` needs a remedy, as a third argument of `rule`.
`scripts/write-docs` copies the docstring to docs/findings.md. A new module goes in a group below.
folder.py is in none: it only names the findings of audit/manifest.py.
"""

from types import ModuleType

from ..findings import Rule
from . import (
    loading,
    mathematics,
    source,
    spelling,
    stops,
    structure,
    template,
    vision,
    vocabulary,
    weights,
)


def _rules_in(*modules: ModuleType, first: tuple[Rule, ...] = ()) -> tuple[Rule, ...]:
    found = (each for module in modules for each in vars(module).values() if isinstance(each, Rule))
    return tuple(dict.fromkeys((*first, *found)))


FILE_RULES = (*_rules_in(structure, spelling), vision.projector_keys, vision.projector_misfit)
"""These run on any GGUF, including an adapter or an importance matrix."""
CHAT_RULES = _rules_in(template, stops)
"""These need only the vocabulary and the template."""
MODEL_RULES = (
    *_rules_in(source, vocabulary, template, stops, mathematics, first=(mathematics.mtp_layers,)),
    vision.projector_spelling,
    vision.rope_sections,
)
"""These run on a model's metadata. The block count is repaired before the source's is compared."""
SLOW_RULES = _rules_in(weights, loading)
"""These must give no `changes`, because `repair` writes the new file while they run."""
