"""Judge the stop tokens that a GGUF already has. `source` is its checkpoint's stop set, if any."""

from collections.abc import Callable, Sequence

from ..markup.templates.template import Template
from ..report import Quiet, Reporter
from ..storage.gguf.reader import Header
from ..vocab import Vocab
from . import glm
from .probes import inside_turn
from .rules import StopToken, evident_stops, find_stop_tokens
from .slots import ALL_IDS_KEY, stored_stops
from .upstream import llama_cpp_stops, stops_by_spelling


def wrong_stops(
    header: Header, vocab: Vocab, template: Template | None, source: Sequence[StopToken]
) -> dict[int, str]:
    """The stored ids that cut replies short, each with a clause that says why."""
    inside = inside_turn(template or Template("", "", vocab.control))
    if "<|channel|>" in vocab.added:  # some converters do not type harmony's markers as control
        inside.add(vocab.added.get("<|end|>", -1))
    wrong = dict.fromkeys(inside, "after which the same turn goes on")
    wrong |= glm.never_stops(vocab) if glm.is_glm_vocabulary(vocab) else {}
    intended = {stop.id for stop in source}
    return {t: wrong[t] for t in stored_stops(header, vocab) if t in wrong and t not in intended}


def extra_stops(header: Header, vocab: Vocab, source: Sequence[StopToken]) -> list[int]:
    """The stored ids that the source lacks, except those that llama.cpp stops on anyway."""
    expected = {stop.id for stop in source} | stops_by_spelling(header)
    return [token for token in stored_stops(header, vocab) if token not in expected]


def missing_stops(
    header: Header, vocab: Vocab, template: Template | None, source: Sequence[StopToken]
) -> tuple[list[StopToken], list[int]]:
    """The ends of turn that llama.cpp would run past, and a stop set that includes them."""
    wanted: dict[int, StopToken] = {}
    for stop in (*source, *evident_stops(vocab, template)):
        wanted.setdefault(stop.id, stop)
    missing = sorted(wanted.keys() - llama_cpp_stops(header).keys())
    return [wanted[t] for t in missing], [*(stored_stops(header, vocab) or wanted), *missing]


def explain_stops(
    header: Header, vocab: Vocab, template: Template | None, reporter: Reporter
) -> list[StopToken]:
    """Every token that the file, llama.cpp or our rules treat as a stop, with the reasons."""
    reasons, listed = llama_cpp_stops(header), header.get_list(ALL_IDS_KEY, int)
    for token in stored_stops(header, vocab):
        if token in listed or token not in reasons:
            key = ALL_IDS_KEY.rpartition(".")[2] if token in listed else "a key for stop tokens"
            reasons.setdefault(token, []).append(key)
    for stop in find_stop_tokens(vocab, template, {}, reporter, with_eos=False):
        reasons.setdefault(stop.id, []).extend(stop.reasons)
    return [StopToken(token, vocab.tokens[token], tuple(why)) for token, why in reasons.items()]


def chat_stops(
    header: Header, vocab: Vocab, template: Template | None, is_eog: Callable[[int], bool]
) -> tuple[set[int], list[int]]:
    """The ids that the file stops on, and those that its maker left out. Chat stops on both."""
    # Ask llama.cpp only about added tokens: it also stops on an ordinary one that spells `</s>`.
    known = {*stored_stops(header, vocab), *filter(is_eog, vocab.added.values())}
    found = find_stop_tokens(vocab, template, {}, Quiet())
    return known, [stop.id for stop in found if stop.id not in known]
