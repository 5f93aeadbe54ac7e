"""The names of the sources of guesses, as --spec-type takes them."""

from ..report import OptionError, excerpt

LONGEST_DRAFT = 15
MOST_GUESSES = 64
SOURCES = ("auto", "none", "lookup", "mtp", "draft")
_NGRAMS = ("simple", "map-k", "map-k4v", "mod", "cache")
_LLAMA_CPP_NAMES = {"draft-mtp": "mtp", "draft-simple": "draft"} | {
    f"ngram-{kind}": "lookup" for kind in _NGRAMS
}


def draft_sources(spec_type: str) -> set[str]:
    """Read --spec-type. As in llama.cpp, commas join several sources."""
    names = (name.strip() for name in spec_type.lower().split(","))
    sources = {_LLAMA_CPP_NAMES.get(name, name) for name in names}
    if not sources <= {*SOURCES}:
        raise OptionError(
            f"--spec-type must be one of {', '.join(SOURCES)}, and is {excerpt(spec_type)}."
        )
    if len(sources) > 1 and sources not in ({"lookup", "mtp"}, {"lookup", "draft"}):
        raise OptionError(f"--spec-type joins only lookup with mtp or draft, not {spec_type}.")
    return sources
