"""Round each output that asks for GPTQ, on one model and one text."""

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
from ....native.trace import record_trace
from ....options.measure import CHUNK_TOKENS
from ....options.running import DeviceOptions
from ....quant.kernels import require_kernels
from ....quant.types import FLOATS
from ....storage.disk.room import require_room
from ....storage.disk.work import work_folder
from ....storage.gguf.header import Metadata, lay_out, stand_in
from ....storage.tensor import LazyTensor
from ....system.resources import usable_cores
from ...content import ModelContent
from ...write.choose import Types
from ...write.plan import GptqScope, Layout
from ...write.stream import Rounded
from ..text import CalibrationText
from ..workspace import GPTQ_VERSION, CalibrationData
from .cost import SweepCost, most_chat_chunks
from .matrix.formats import FORMATS, VERSION_KEY
from .schedule import Schedule
from .sweep import sweep
from .tensor_cache import RoundedTensorCache, file_names


def outline_sweep(
    content: ModelContent, text: CalibrationText, devices: DeviceOptions
) -> SweepCost:
    """Trace the model's graph, which does not depend on the tokens, to learn what a sweep costs."""
    require_kernels()
    schedule = _trace(content, np.zeros((1, CHUNK_TOKENS), np.int32))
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
    with ExitStack() as stack:
        rounded: Rounded = {}
        for name, layout in by_name.items():
            types = types_to_round(layout.types, data.workspace.content.tensors, scope.tensors)
            tensors = stack.enter_context(_round_output(name, types, data, keep_cache))
            rounded |= {path: tensors for path, each in layouts.items() if each is layout}
        yield rounded


def types_to_round(
    types: Types, tensors: Mapping[str, LazyTensor], covered: Collection[str]
) -> Types:
    """Pick the tensors that a sweep makes. An embedding is among them, since its error spreads.

    There are none if all would be Q8_0, whose error is too small to be worth a sweep.
    """
    picked = {
        name: kind
        for name, kind in types.items()
        if (name in covered or name in EMBEDDINGS) and kind not in (*FLOATS, tensors[name].type)
    }
    return picked if {*picked.values()} - {GGMLQuantizationType.Q8_0} else {}


def builtin_chat_chunks(metadata: Metadata, most: int) -> Chunks:
    """Return the built-in chats as a model's template writes them, or none without one."""
    document = tomllib.loads(files(str(__package__)).joinpath("chats.toml").read_text("utf-8"))
    conversations = [
        [{"role": role, "content": text} for role, text in chat.items()]
        for chat in document["chats"]
    ]
    with stand_in(metadata, []) as path:
        return conversation_chunks(open_whole_model(path), conversations, most)


@contextmanager
def _round_output(
    name: str, types: Types, data: CalibrationData, keep_cache: bool
) -> Iterator[Mapping[str, LazyTensor]]:
    workspace, content = data.workspace, data.workspace.content
    # The number of threads sets the tiles, and so the order of the sums.
    threads = workspace.devices.threads or usable_cores()
    key = short_hash(repr((GPTQ_VERSION, name, [(n, t.name) for n, t in types.items()], threads)))
    with work_folder(Path(f"{workspace.location}-rounded-{key}"), file_names(types)) as work:
        cache = RoundedTensorCache(work, content, types)
        if lacking := sum(map(cache.size, filter(cache.lacks, types))):
            require_room(f"Rounding {name}", {work.folder: lacking})
            schedule, validation = (
                _trace(content, _chunks(content, data.text)),
                data.text.validation_count,
            )
            sweep(name, schedule, validation, content.tensors, cache, threads, workspace.reporter)
        yield cache.tensors
        if not keep_cache:
            work.clear()


def _chunks(content: ModelContent, text: CalibrationText) -> Chunks:
    """Return the chunks that are calibrated on, and then those for validation."""
    calibrating, held_out = text.split()
    validation, others = np.split(held_out, [text.validation_count])
    chats = builtin_chat_chunks(content.metadata, most_chat_chunks(text.count))
    return np.concatenate([calibrating, others, chats, validation])


def _trace(content: ModelContent, chunks: Chunks) -> Schedule:
    shapes = ((name, tensor.shape) for name, tensor in content.tensors.items())
    infos = lay_out((name, shape, GGMLQuantizationType.F32) for name, shape in shapes)
    with stand_in(content.metadata, infos) as path:
        return Schedule(record_trace(path, chunks))
