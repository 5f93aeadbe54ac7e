"""Round each output that asks for GPTQ, on one model and one text.

The file's `glmtool.gptq.*` keys record the text's name, its hash, the chunks that were used, and
the method's version. A file of version 1 has its source's routers. Quantising again drops them.
"""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from ....library.conversions import short_hash
from ....measure.corpus import Chunks, conversation_chunks
from ....measure.coverage import EMBEDDINGS
from ....measure.overlap import sketch_keys
from ....model.model_file import open_whole_model
from ....options.measure import CHUNK_TOKENS
from ....options.running import DeviceOptions
from ....quant.kernels import require_kernels
from ....quant.types import FLOATS
from ....report import some_of
from ....storage.disk.room import require_room
from ....storage.disk.work import work_folder
from ....storage.gguf.header import Metadata, stand_in
from ....storage.tensor import LazyTensor
from ....system.resources import available_memory, usable_cores
from ...content import ModelContent
from ...write.choose import Types
from ...write.plan import GptqScope, Layout
from ...write.stream import Rounded
from ..replay.schedule import Schedule, trace_model
from ..text import CalibrationText
from ..workspace import GPTQ_VERSION, CalibrationData
from .cost import SweepCost, most_chat_chunks
from .matrix.formats import FORMATS, ROUTER, VERSION_KEY
from .paired_pass import PairedForwardPass
from .sweep import OutputRounding, sweep
from .tensor_cache import RoundedTensorCache, file_names


def outline_sweep(
    content: ModelContent, text: CalibrationText, devices: DeviceOptions
) -> SweepCost:
    """Trace the model's graph, which does not depend on the tokens, to learn what a sweep costs."""
    require_kernels()
    schedule = trace_model(content, np.zeros((1, CHUNK_TOKENS), np.int32))
    chats = len(builtin_chat_chunks(content.metadata, most_chat_chunks(text.count)))
    return SweepCost(schedule, content.tensors, chats, devices.threads or usable_cores())


def gptq_scope(schedule: Schedule, text: CalibrationText) -> GptqScope:
    """Tell the planner what GPTQ will cover, and what a header must say of it."""
    keys: Metadata = {
        VERSION_KEY: GPTQ_VERSION,
        "glmtool.gptq.dataset": text.dataset,
        "glmtool.gptq.dataset_hash": text.key,
        "glmtool.gptq.chunks_count": text.count - text.validation_count,
        **sketch_keys("gptq", text.chunks),
    }
    return GptqScope(schedule.weights, frozenset(FORMATS), keys)


@contextmanager
def round_outputs(
    layouts: Mapping[Path, Layout], scope: GptqScope, data: CalibrationData, *, keep_cache: bool
) -> Iterator[Rounded]:
    """Yield each file's rounded tensors. They are removed afterwards, unless `keep_cache`."""
    by_name = {each.mix.name: each for each in layouts.values() if each.mix and each.mix.gptq}
    workspace, tensors = data.workspace, data.workspace.content.tensors
    # The number of threads sets the tiles, and so the order of the sums.
    threads = workspace.devices.threads or usable_cores()
    with ExitStack() as stack:
        caches, folders = {}, []
        for name, layout in by_name.items():
            types = types_to_round(layout.types, tensors, scope.tensors)
            key = repr((GPTQ_VERSION, name, [(n, t.name) for n, t in types.items()], threads))
            path = Path(f"{workspace.location}-rounded-{short_hash(key)}")
            folders.append(stack.enter_context(work_folder(path, file_names(types))))
            caches[name] = RoundedTensorCache(folders[-1], workspace.content, types)
        if lacking := {name: cache for name, cache in caches.items() if cache.lacking_bytes}:
            room = {cache.folder: cache.lacking_bytes for cache in lacking.values()}
            require_room(f"Rounding {some_of([*lacking])}", room)
            _fill(lacking, data, threads)
        yield {
            path: caches[each.mix.name].tensors
            for path, each in layouts.items()
            if each.mix and each.mix.gptq
        }
        for folder in () if keep_cache else folders:
            folder.clear()


def types_to_round(
    types: Types, tensors: Mapping[str, LazyTensor], covered: Collection[str]
) -> Types:
    """Pick the tensors that a sweep makes. The routers and an embedding are among them.

    There are none if all would be Q8_0, whose error is too small to be worth a sweep.
    """
    picked = {
        name: kind
        for name, kind in types.items()
        if (name in covered or name in EMBEDDINGS) and kind not in (*FLOATS, tensors[name].type)
    }
    routers = {
        name: kind
        for name, kind in types.items()
        if name.endswith(ROUTER) and name in covered and kind == GGMLQuantizationType.F32
    }
    return picked | routers if {*picked.values()} - {GGMLQuantizationType.Q8_0} else {}


def builtin_chat_chunks(metadata: Metadata, most: int) -> Chunks:
    """Return the built-in chats as a model's template writes them, or none without one."""
    document = tomllib.loads(files(str(__package__)).joinpath("chats.toml").read_text("utf-8"))
    conversations = [
        [{"role": role, "content": text} for role, text in chat.items()]
        for chat in document["chats"]
    ]
    with stand_in(metadata, []) as path:
        return conversation_chunks(open_whole_model(path), conversations, most)


def _fill(caches: Mapping[str, RoundedTensorCache], data: CalibrationData, threads: int) -> None:
    """Sweep for as many outputs at once as the memory holds. That changes no byte of them."""
    workspace, tensors = data.workspace, data.workspace.content.tensors
    schedule = trace_model(workspace.content, chunks := _chunks(workspace.content, data.text))
    at_once = SweepCost(schedule, tensors, 0, threads).outputs_in(available_memory(), len(chunks))
    sinks = 1 + int((chunks[:, :2] == chunks[0, :2]).all())  # GLM opens with [gMASK]<sop>

    def rounding(name: str) -> OutputRounding:
        weights = tensors.__getitem__, caches[name].tensor
        paired = PairedForwardPass(schedule, *weights, data.text.validation_count, sinks, threads)
        return OutputRounding(name, caches[name], paired, tensors, threads)

    for start in range(0, len(caches), at_once):
        sweep([*map(rounding, [*caches][start : start + at_once])], workspace.reporter)


def _chunks(content: ModelContent, text: CalibrationText) -> Chunks:
    """Return the chunks that are calibrated on, and then those for validation."""
    calibrating, held_out = text.split()
    validation, others = np.split(held_out, [text.validation_count])
    chats = builtin_chat_chunks(content.metadata, most_chat_chunks(text.count))
    return np.concatenate([calibrating, others, chats, validation])
