"""Rounding with error feedback, for each output of one model on one text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from ....measure.corpus import Chunks, exchange_chunks
from ....measure.coverage import EMBEDDINGS
from ....model.model_file import open_whole_model
from ....native.trace import record_trace
from ....options.measure import CHUNK_TOKENS
from ....quant.kernels import require_kernels
from ....quant.types import FLOATS
from ....report import some_of
from ....storage.disk.room import require_room
from ....storage.disk.work import work_folder
from ....storage.gguf.header import Metadata, lay_out, stand_in
from ....storage.tensor import LazyTensor
from ....system.resources import usable_cores
from ...write.choose import Types
from ...write.plan import Layout
from ..workspace import Workspace, digest, unseen_among
from .cost import Cost
from .matrix.formats import FORMATS, VERSION_KEY
from .schedule import Schedule
from .store import VERSION, Store, file_names
from .sweep import sweep

_TEXT_AN_EXCHANGE = 3  # chunks, so that the exchanges never outweigh a short text


class FeedbackRounder:
    """What it rounds is kept in the workspace until the output is written."""

    def __init__(self, workspace: Workspace, *, keeps: bool = False) -> None:
        require_kernels()
        self._workspace, self._content, self._keeps = workspace, workspace.content, keeps
        self._threads = workspace.devices.threads or usable_cores()
        self._judging = workspace.unseen_count
        self._calibrating = workspace.chunk_count - self._judging

    def keeping(self) -> "FeedbackRounder":
        """One for trial files, which leaves the tensors for the output itself."""
        return FeedbackRounder(self._workspace, keeps=True)

    @property
    def covered(self) -> frozenset[str]:
        return frozenset(self._outline.products.values())

    @cached_property
    def cost(self) -> Cost:
        chunks = self._with_exchanges(self._workspace.chunk_count)
        return Cost(self._outline, self._content.tensors, chunks, self._threads)

    def require_memory(self) -> None:
        counts = range(2, self._workspace.chunk_count)
        self.cost.require_memory({count: self._with_exchanges(count) for count in counts})

    def keys(self, types: Types) -> Metadata:
        if not any(kind in FORMATS for kind in self._stored_types(types).values()):
            return {}
        return {
            VERSION_KEY: VERSION,
            "glmtool.gptq.dataset": self._workspace.dataset,
            "glmtool.gptq.dataset_hash": self._workspace.text_digest,
            "glmtool.gptq.chunks_count": self._calibrating,
        }

    def _stored_types(self, types: Types) -> Types:
        """The tensors that a sweep makes. An embedding is among them, since its error spreads."""
        reached = self.covered | {*EMBEDDINGS}
        stored = {
            name: kind
            for name, kind in types.items()
            if name in reached and kind not in (*FLOATS, self._content.tensors[name].type)
        }
        return stored if {*stored.values()} - {GGMLQuantizationType.Q8_0} else {}

    def report(self, layouts: Sequence[Layout], *, is_dry: bool) -> None:
        """Name the tensors whose type feedback does not cover, and in a dry run the cost."""
        reporter = self._workspace.reporter
        outputs = {each.mix.name: each.types for each in layouts if each.mix and each.mix.gptq}
        for output, types in outputs.items():
            for kind in sorted({*types.values()} - {*FLOATS, *FORMATS}):
                names = [name for name, its in types.items() if its == kind]
                reporter.notice(
                    f"In {output}, {some_of(names, 2)}: plain rounding, because --gptq does not "
                    f"cover {kind.name}."
                )
        if is_dry:
            reporter.notice(self.cost.describe([*map(self._stored_types, outputs.values())]))

    @contextmanager
    def rounded(self, layout: Layout) -> Iterator[Mapping[str, LazyTensor]]:
        assert layout.mix
        workspace, types = self._workspace, self._stored_types(layout.types)
        with work_folder(self._folder(layout.mix.name, types), file_names(types)) as work:
            store = Store(work, self._content, types)
            if lacking := sum(map(store.size, filter(store.lacks, types))):
                require_room(f"Rounding {layout.mix.name}", {work.folder: lacking})
                sweep(
                    layout.mix.name,
                    self._schedule(self._chunks()),
                    self._judging,
                    self._content.tensors,
                    store,
                    self._threads,
                    workspace.reporter,
                )
            yield store.tensors
            if not self._keeps:
                work.clear()

    def _with_exchanges(self, count: int) -> int:
        """Count the chunks that are run for a text of so many, which is at most this one's."""
        calibrating = count - unseen_among(count)
        return count + min(len(self._exchanges), calibrating // _TEXT_AN_EXCHANGE)

    def _chunks(self) -> Chunks:
        """Those that are calibrated on, and then those that judge each tensor."""
        unseen, others = np.split(self._workspace.chunks(held_out=True), [self._judging])
        return np.concatenate([self._workspace.chunks(), others, self._exchanges, unseen])

    @cached_property
    def _exchanges(self) -> Chunks:
        with stand_in(self._content.metadata, []) as path:
            return exchange_chunks(open_whole_model(path), self._calibrating // _TEXT_AN_EXCHANGE)

    def _folder(self, output: str, types: Types) -> Path:
        names = [(name, kind.name) for name, kind in types.items()]
        # The number of threads sets the tiles, and so the order of the sums.
        key = digest(VERSION, output, names, self._threads)
        return self._workspace.home / f"{self._workspace.name}-rounded-{key}"

    @cached_property
    def _outline(self) -> Schedule:
        """The graph does not depend on the tokens, so it is known before there is any text."""
        return self._schedule(np.zeros((1, CHUNK_TOKENS), np.int32))

    def _schedule(self, chunks: Chunks) -> Schedule:
        shapes = ((name, tensor.shape) for name, tensor in self._content.tensors.items())
        infos = lay_out((name, shape, GGMLQuantizationType.F32) for name, shape in shapes)
        with stand_in(self._content.metadata, infos) as path:
            return Schedule(record_trace(path, chunks))
