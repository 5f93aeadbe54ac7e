"""Every rule, in the order that they run. To add one, write it and list it in its module."""

from . import loading, mathematics, source, stops, structure, template, vocabulary, weights

FILE_RULES = structure.RULES
MODEL_RULES = (
    mathematics.mtp_layers,  # before the source's layers are counted
    *source.RULES,
    *vocabulary.RULES,
    *template.RULES,
    *stops.RULES,
    *mathematics.RULES,
)
SLOW_RULES = (*weights.RULES, *loading.RULES)
"""None of these has a repair, so `repair` can write while they run."""
