"""Rules about the stop tokens. The eog package judges them, and these put its verdict in words."""

from ...eog import StopToken, llama_cpp_stops
from ...eog.review import extra_stops, missing_stops, wrong_stops
from ...eog.rules import evident_stops
from ...eog.slots import stop_changes, stored_stops
from ...markup.templates.template import Template
from ...report import GlmtoolError, Quiet, some_of
from ..findings import CheckedModel, Fault, Faults, once, rule

_ADD = "Name the model's own: `glmtool edit --add-stop TOKEN`, or `glmtool repair --source`."


def _usable_template(model: CheckedModel) -> Template | None:
    return None if model.has_unrepaired("template-broken") else model.template


@once
def _source_stops(model: CheckedModel) -> list[StopToken]:
    if not (model.reference and model.vocab.tokens):
        return []
    try:
        return model.reference.stop_tokens(model.vocab, _usable_template(model))
    except GlmtoolError as error:
        model.unchecked.append(f"the stop tokens against the source: {error}")
        return []


def _removal(model: CheckedModel, unwanted: list[int], evidence: str) -> Fault:
    """A fault whose repair removes these stop tokens, and finds others if none would be left."""
    vocab = model.vocab
    kept = [token for token in stored_stops(model.header, vocab) if token not in unwanted]
    if not kept:
        others = _source_stops(model) or evident_stops(vocab, _usable_template(model))
        kept = [stop.id for stop in others]
    changes = stop_changes(kept, vocab, model.templates.values(), Quiet())
    return Fault(evidence, changes if kept else None)


@rule("stop-wrong", "error", _ADD)
def stop_wrong(model: CheckedModel) -> Faults:
    """A stop token cuts replies short: GLM's `<|assistant|>` between two calls, harmony's `<|end|>`
    after a thought, or GLM-4's ids in a vocabulary where they are ordinary text."""
    vocab, template = model.vocab, _usable_template(model)
    if wrong := wrong_stops(model.header, vocab, template, _source_stops(model)):
        told = some_of([f"{vocab.label(token)}, {why}" for token, why in wrong.items()])
        yield _removal(model, list(wrong), f"It stops on {told}.")


@rule("stop-extra", "warning")
def stop_extra(model: CheckedModel) -> Faults:
    """The file stops on a token that the source does not."""
    source = _source_stops(model)
    if source and (extra := extra_stops(model.header, model.vocab, source)):
        told = some_of(list(map(model.vocab.label, extra)))
        yield _removal(model, extra, f"It stops on {told}, and the source does not.")


@rule("stop-missing", "error", _ADD)
def stop_missing(model: CheckedModel) -> Faults:
    """Unmodified llama.cpp would run on past a token that ends a turn, according to the template,
    GLM's role markers or the source. llama.cpp reads only three keys for stop tokens, so `repair`
    puts any others in a list that glmtool reads."""
    header, vocab, template = model.header, model.vocab, _usable_template(model)
    missing, complete = missing_stops(header, vocab, template, _source_stops(model))
    if not missing:
        return
    changes = stop_changes(complete, vocab, model.templates.values(), Quiet())
    reached, stored = llama_cpp_stops(model.changed(changes)), stored_stops(header, vocab)
    if gained := [stop for stop in missing if stop.id in reached or stop.id not in stored]:
        told = "; nor on ".join(f"{vocab.label(stop.id)}, {stop.reasons[0]}" for stop in gained[:5])
        left = [vocab.label(stop.id) for stop in gained if stop.id not in reached]
        caveat = f"A GGUF has three keys for stop tokens, so only glmtool stops on {some_of(left)}."
        yield Fault(f"llama.cpp does not stop on {told}.", changes, caveat=caveat if left else None)
