"""What a model's file says of it, with its settings, before it is loaded."""

import asyncio
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..chat.projector import choose_projector
from ..engine.context_size import contexts_for, trained_context
from ..engine.embedding import plan_embedding
from ..eog.review import chat_stops
from ..eog.upstream import llama_cpp_stops
from ..markup.derive import choose_format
from ..markup.formats.known import named_format
from ..model.embedding import makes_embeddings
from ..model.infill import infill_markers
from ..model.model_file import ModelFile, open_whole_model
from ..model.projector import is_projector_name
from ..options.running import ChatOptions
from ..report import GlmtoolError, Quiet
from .catalogue import OfferedModel
from .configuration import file_stamp
from .errors import failure
from .needs import Need, need_of

ABILITIES = ("sees", "thinks", "calls_tools", "embeds", "infills")


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """A model's context and abilities. Each is None until it is known."""

    context: int | None = None
    need: Need | None = None
    """It is set in the place of `context` if the free memory decides that."""
    sees: bool | None = None
    thinks: bool | None = None
    calls_tools: bool | None = None
    embeds: bool | None = None
    infills: bool | None = None
    template: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Its header's numbers and texts, without the lists and the templates."""
    parameters: int = 0
    size: int = 0
    error: str | None = None


class FactFinder:
    """Examines each file once, on threads of its own. For the event loop only."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2, "glmtool-facts")
        self._found: dict[str, tuple[object, asyncio.Future[ModelFacts]]] = {}

    async def of(
        self, models: Sequence[OfferedModel], patience: float | None = None
    ) -> list[ModelFacts]:
        """Return each model's facts. Those not found within `patience` seconds are empty."""
        futures = list(map(self._future, models))
        if pending := [future for future in futures if not future.done()]:
            await asyncio.wait(pending, timeout=patience)
        return [future.result() if future.done() else ModelFacts() for future in futures]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _future(self, model: OfferedModel) -> "asyncio.Future[ModelFacts]":
        projectors = []
        with suppress(OSError):
            projectors = [p for p in model.path.parent.iterdir() if is_projector_name(p.name)]
        stamp = [model.lack, *map(file_stamp, (model.path, *projectors))]
        if (known := self._found.get(model.load_key)) is None or known[0] != stamp:
            known = stamp, asyncio.wrap_future(self._threads.submit(_examined, model))
            self._found[model.load_key] = known
        return known[1]


def is_for_embeddings(model: OfferedModel) -> bool | None:
    """Say what a model is for, from its header alone. None if that cannot be read."""
    with suppress(GlmtoolError):
        return makes_embeddings(open_whole_model(model.path), model.settings.serving.pooling)
    return None


def _examined(model: OfferedModel) -> ModelFacts:
    try:
        return ModelFacts(error=model.lack) if model.lack else _facts(model)
    except Exception as error:  # one file must not keep the others from being listed
        return ModelFacts(error=str(failure(error)))


def _facts(model: OfferedModel) -> ModelFacts:
    file, settings = open_whole_model(model.path), model.settings
    options, pooling = settings.options, settings.serving.pooling
    known: dict[str, Any] = dict.fromkeys(ABILITIES, False)
    if makes_embeddings(file, pooling):
        plan = plan_embedding(file, pooling, options.context, settings.devices)
        known |= {"embeds": True, "context": plan.context}
    else:
        size, *others = contexts_for(options.context, trained_context(file))
        known |= {"need": need_of(model)} if others else {"context": size}
        known |= _as_a_writer(file, options)
    return ModelFacts(
        **known,
        metadata={k: file.value(k) for k in file.metadata if _is_plain(file.value, k)},
        parameters=sum(math.prod(tensor.info.shape) for tensor in file.tensors.values()),
        size=sum(shard.header.file_size for shard in file.shards),
    )


def _as_a_writer(file: ModelFile, options: ChatOptions) -> dict[str, Any]:
    """Choose the reply format as a load does, but with no llama.cpp to ask for its stop tokens."""
    vocab, infills = file.vocab, infill_markers(file) is not None
    if not (template := file.template_of(options.template) or file.template):
        return {"infills": infills}
    known, missing = chat_stops(
        file.header, vocab, template, llama_cpp_stops(file.header).__contains__
    )
    stops = [vocab.tokens[token] for token in (*known, *missing)]
    format = named_format(options.format) or choose_format(template, vocab.added, stops).format
    # A format may read a thought that only some of its family's models write.
    opener = format.thought and format.thought.open
    has_thought = opener and (opener in template.sources or opener in vocab.added)
    return {
        "infills": infills,
        "sees": bool(options.mmproj or choose_projector(file, options, Quiet())),
        "thinks": bool(has_thought or format.channels),
        "calls_tools": bool(format.calls) and not format.describes_tools,
        "template": template.source,
    }


def _is_plain(value_of: Callable[[str], Any], key: str) -> bool:
    if key.startswith("tokenizer."):
        return False
    value = value_of(key)
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
