"""Where generation ends."""

from dataclasses import replace

from gguf import TokenType

from ...eog import BY_SPELLING, StopToken, find_stop_tokens, inside_turn, llama_cpp_stops
from ...markup.template import Template
from ...report import Reporter, some_of
from ...report.errors import GlmtoolError
from ..findings import Fault, Faults, Subject, rule

_ADD = "Name the model's own: `glmtool edit --add-stop TOKEN`, or `glmtool repair --source`."
_GLM_4_STOPS = (151329, 151336, 151338)
_NEVER_IN_GLM = ("[gMASK]", "<sop>", "<|assistant|>", "<think>", "</think>", "<tool_call>")


def _usable_template(subject: Subject) -> Template | None:
    return None if subject.is_stuck_on("template-broken") else subject.template


def _of_source(subject: Subject) -> list[StopToken]:
    if not (subject.reference and subject.vocab.tokens):
        return []
    try:
        return subject.reference.stop_tokens(subject.vocab, _usable_template(subject))
    except GlmtoolError as error:
        subject.unchecked.append(f"the stop tokens against the source: {error}")
        return []


def _evident(subject: Subject) -> list[StopToken]:
    """Those that the file's own template and vocabulary call for."""
    template = _usable_template(subject)
    stops = find_stop_tokens(subject.vocab, template, {}, Reporter(), with_eos=False)
    end = subject.vocab.added.get("<|endoftext|>") if subject.has_glm_vocabulary else None
    return [*([] if end is None else [StopToken(end, "<|endoftext|>", ("GLM's EOS",))]), *stops]


def _without(subject: Subject, unwanted: dict[int, str], evidence: str) -> Fault:
    kept = [token for token in subject.stored_stops if token not in unwanted]
    kept = kept or [stop.id for stop in _of_source(subject) or _evident(subject)]
    told = some_of([f"{subject.vocab.label(token)}{why}" for token, why in unwanted.items()])
    return Fault(evidence.format(told), subject.stop_changes(kept, Reporter()) if kept else None)


@rule("stop-wrong", "error", _ADD)
def stop_wrong(subject: Subject) -> Faults:
    """A stop token cuts replies short: GLM's `<|assistant|>` between two calls, harmony's `<|end|>`
    after a thought, or GLM-4's ids in a vocabulary where they are ordinary text."""
    vocab, template = subject.vocab, _usable_template(subject)
    inside = inside_turn(template or Template("", "", vocab.control))
    if "<|channel|>" in vocab.added:  # converters type harmony's markers in either way
        inside.add(vocab.added.get("<|end|>", -1))
    wrong = dict.fromkeys(inside, ", after which the same turn goes on")
    if subject.has_glm_vocabulary:
        wrong |= {vocab.added.get(name, -1): ", which ends no turn" for name in _NEVER_IN_GLM}
        plain = (t for t in _GLM_4_STOPS if vocab.types[t : t + 1] == [TokenType.NORMAL])
        wrong |= dict.fromkeys(plain, ", which is ordinary text in this vocabulary")
    if found := {token: wrong[token] for token in subject.stored_stops if token in wrong}:
        named = {stop.id for stop in _of_source(subject)}
        if found := {token: why for token, why in found.items() if token not in named}:
            yield _without(subject, found, "It stops on {}.")


@rule("stop-extra", "warning")
def stop_extra(subject: Subject) -> Faults:
    """The file stops on a token that the source does not."""
    if named := {stop.id for stop in _of_source(subject)}:
        anyway = {t for t, why in llama_cpp_stops(subject.header).items() if BY_SPELLING in why}
        if extra := {t: "" for t in subject.stored_stops if t not in named | anyway}:
            yield _without(subject, extra, "It stops on {}, and the source does not.")


@rule("stop-missing", "error", _ADD)
def stop_missing(subject: Subject) -> Faults:
    """Unmodified llama.cpp would run on past a token that ends a turn, by the template, GLM's role
    markers or the source. A token that finds no room in the three keys is only listed."""
    wanted = {stop.id: stop for stop in reversed([*_of_source(subject), *_evident(subject)])}
    stopping, stored = llama_cpp_stops(subject.header), subject.stored_stops
    lacking = [token for token in reversed(wanted) if token not in stopping]
    if not lacking:
        return
    changes = subject.stop_changes([*(stored or reversed(wanted)), *sorted(lacking)], Reporter())
    reachable = llama_cpp_stops(subject.changed(changes))
    if missing := sorted(t for t in lacking if t in reachable or t not in stored):
        told = [f"{subject.vocab.label(token)}, {wanted[token].reasons[0]}" for token in missing]
        fault = Fault(f"llama.cpp does not stop on {'; nor on '.join(told[:5])}.", changes)
        left = [subject.vocab.label(token) for token in missing if token not in reachable]
        caveat = f"A GGUF has three keys for stop tokens, so only glmtool stops on {some_of(left)}."
        yield replace(fault, caveat=caveat) if left else fault


RULES = (stop_wrong, stop_extra, stop_missing)
