"""Learn from a model's header alone what it takes to run: its memory, and what a token reads."""

import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..model.model_file import EMBEDDING, ModelFile, open_whole_model
from ..native.dry_run import DryRun, Workload, dry_run
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import DEFAULT_HARDWARE, EXPERTS
from ..report import LlamaError
from ..storage.gguf.header import encode_header, strings
from ..storage.gguf.names import shard_paths
from ..storage.gguf.reader import Header
from ..storage.gguf.splitting import FileLayout
from .context_size import contexts_for, default_contexts, trained_context, worth_measuring
from .drafts.plan import require_trunk
from .footprint import Footprint, footprint

_ONE_CONVERSATION = Workload(slots=1, outputs=1 + LONGEST_DRAFT)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What decides where a model's weights go, and how fast it decodes."""

    footprint: Footprint
    trained_context: int
    bits_per_weight: float
    dense_types: Mapping[int, float]
    """The bytes of each tensor type, among the weights that every token reads."""
    expert_types: Mapping[int, float]
    experts_used: float
    """The share of a layer's routed experts that a token reads."""


class Profiler:
    """Runs llama.cpp's dry run on headers. A file that it would refuse raises LlamaError.

    The types of one model have the same cache and batch, so only the first is tried at each size.
    """

    def __init__(self, context: int | None) -> None:
        """`context` is a value of -c, which is measured besides the usual sizes."""
        self._context, self._runs = context, dict[str, DryRun]()

    def of_model(self, model: ModelFile, reserved: int = 0) -> Profile:
        """Profile a GGUF here or on the Hub. `reserved` bytes are a projector's."""
        model.require_loadable()
        require_trunk(model)
        layouts = [_layout(shard.header) for shard in model.shards]
        with _stand_in(layouts, str(model)) as path:
            return self._profile(model, path, reserved)

    def of_layouts(self, layouts: Sequence[FileLayout], name: str) -> Profile:
        """Profile a GGUF that has yet to be written."""
        with _stand_in(layouts, name) as path:
            return self._profile(open_whole_model(path), path, 0)

    def _profile(self, model: ModelFile, path: Path, reserved: int) -> Profile:
        run = self._dry_run(model, path)
        run = replace(run, weights=run.weights + reserved, companions=reserved)
        dense, experts = Counter[int](), Counter[int]()
        unread = {*run.unused_tensors, *[EMBEDDING] * ("output.weight" in model.tensors)}
        for name in model.tensors.keys() - unread:
            tensor = model.tensors[name]
            (experts if re.search(EXPERTS, name) else dense)[tensor.info.type] += tensor.size
        tensors = model.tensors.values()
        weights = sum(math.prod(tensor.info.shape) for tensor in tensors)
        used, count = map(model.integer, (Keys.LLM.EXPERT_USED_COUNT, Keys.LLM.EXPERT_COUNT))
        return Profile(
            footprint=footprint(model, run),
            trained_context=trained_context(model),
            bits_per_weight=8 * sum(tensor.size for tensor in tensors) / max(weights, 1),
            dense_types=dense,
            expert_types=experts,
            experts_used=used / count if used and count else 1,
        )

    def _dry_run(self, model: ModelFile, path: Path) -> DryRun:
        keys = {k: v for k, v in model.metadata.items() if k.startswith(f"{model.architecture}.")}
        shapes = sorted((name, tensor.info.shape) for name, tensor in model.tensors.items())
        known = self._runs.get(shape := repr((sorted(keys.items()), shapes)))
        sizes = known.contexts[:1] if known else self._sizes(trained_context(model))
        run = dry_run(path, DEFAULT_HARDWARE, sizes, _ONE_CONVERSATION)
        known = self._runs.setdefault(shape, run)
        return replace(run, contexts=known.contexts, caches=known.caches, compute=known.compute)

    def _sizes(self, trained: int) -> list[int]:
        wanted = (default_contexts(trained), [trained], contexts_for(self._context, trained))
        return sorted({size for each in wanted for size in worth_measuring(each)})


def _layout(header: Header) -> FileLayout:
    metadata = dict(header.metadata)
    if (merges := metadata.get(Keys.Tokenizer.MERGES)) and isinstance(merges.first, str):
        metadata[Keys.Tokenizer.MERGES] = strings([merges.first])  # all would be slow to load
    encoded = encode_header(metadata, header.tensors, header.alignment)
    size = len(encoded) + max(header.file_size - header.data_start, 0)
    return FileLayout(encoded, {info.name: info for info in header.tensors}, size)


@contextmanager
def _stand_in(layouts: Sequence[FileLayout], name: str) -> Iterator[Path]:
    """Yield the first of some temporary files with these headers, whose weights are holes."""
    with tempfile.TemporaryDirectory(prefix="glmtool-") as folder:
        paths = shard_paths(Path(folder, "model.gguf"), len(layouts))
        for path, layout in zip(paths, layouts, strict=True):
            with path.open("wb") as file:
                file.write(layout.header)
                file.truncate(layout.size)
        try:
            yield paths[0]
        except LlamaError as error:
            raise LlamaError(error.cause.replace(str(paths[0]), name), error.remedy) from None
