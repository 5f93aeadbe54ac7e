"""Turn texts into vectors, with a model's own pooling."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gguf import PoolingType

from ..model.embedding import is_causal, require_pooling
from ..model.model_file import ModelFile
from ..native.context import BatchToken
from ..options.hardware import BATCH_SIZE
from ..options.running import DeviceOptions
from ..report import LimitError, Reporter
from ..storage.disk.guard import FileGuard
from .context_size import trained_context
from .engine import NonFiniteError
from .loading import Loader
from .tokenizer import Tokenizer

SEQUENCES = 32
_USUAL_CONTEXT = 8192
_MOST_COUNTED = 1 << 18
# All tokens of a batch attend to each other before the mask parts them, so a CPU gains nothing
# from a larger one.
_PACKED_ON_A_CPU, _PACKED_ON_A_GPU = 256, 2048


class EmbeddingPlan(NamedTuple):
    """How a model for embeddings is loaded."""

    pooling: PoolingType
    context: int
    """The most tokens in one input."""
    devices: DeviceOptions


def plan_embedding(
    file: ModelFile, pooling: str | None, context: int | None, devices: DeviceOptions
) -> EmbeddingPlan:
    """Plan a load for the values of --pooling and -c. Past its training, a model may abort."""
    kind, trained = require_pooling(file, pooling), trained_context(file)
    size = min(_USUAL_CONTEXT if context is None else context or trained, trained)
    # Only a causal model that keeps its last token can read an input in several batches.
    is_divisible = kind == PoolingType.LAST and is_causal(file)
    batch = min(devices.hardware.ubatch_size or BATCH_SIZE, size) if is_divisible else size
    hardware = replace(devices.hardware, batch_size=batch, ubatch_size=batch)
    return EmbeddingPlan(kind, size, replace(devices, hardware=hardware))


class Embedder:
    """A loaded model for embeddings. One thread at a time may call `embed`."""

    def __init__(
        self,
        file: ModelFile,
        plan: EmbeddingPlan,
        adapters: Sequence[tuple[ModelFile, float]],
        reporter: Reporter,
    ) -> None:
        self.size = plan.context
        loader = Loader(
            file,
            plan.devices,
            reporter,
            context=self.size,
            parallel=SEQUENCES,
            wants_all_logits=True,
            pooling=plan.pooling,
        )
        files = [file, *(adapter for adapter, _ in adapters)]
        self._guard = guard = FileGuard([shard for each in files for shard in each.local_files])
        with ExitStack() as stack, guard.reading():
            stack.callback(guard.close)
            model = stack.enter_context(closing(loader.model()))
            self._context = context = stack.enter_context(closing(loader.context(model)))
            guard.interrupt = self.interrupt
            context.use_adapters([(model.load_adapter(each.path), n) for each, n in adapters])
            self.tokenizer = Tokenizer(model, file.vocab, file.vocab.control, parse_special=False)
            self.whereabouts, footprint = loader.whereabouts(model), loader.footprint
            self.experts, self.dimensions = model.expert_cache, model.hidden_size
            self.memory = int(footprint.dry_run.weights + footprint.working_memory(self.size))
            self.gpu_memory = int(self.memory * model.offloaded_share)
            self._resources = stack.pop_all()
        plain, framed = model.tokenize("a"), model.tokenize("a", framed=True)
        start = framed.index(plain[0])
        self._before, self._after = framed[:start], framed[start + len(plain) :]
        reporter.notice(
            f"Running {self.whereabouts}, for embeddings of up to {self.size:,} tokens, "
            f"with {plan.pooling.name.lower()} pooling."
        )

    @property
    def is_outdated(self) -> bool:
        """True if one of its files has been changed, replaced or removed, or a worker was lost."""
        return self._guard.is_outdated or self.has_lost_a_worker

    @property
    def has_lost_a_worker(self) -> bool:
        return bool(self._context.model.workers.failure)

    def encode(self, text: str, *, truncates: bool) -> list[int]:
        """Return a text's ids, with those that go around it. Of a huge one, it is only some."""
        room = max(self.size - len(self._before) - len(self._after), 0)
        ids = self.tokenizer.encode_part(text, room)
        return self.framed(ids[:room] if truncates else ids)

    def framed(self, ids: list[int]) -> list[int]:
        """Add the tokens that go around each input."""
        return [*self._before, *ids, *self._after]

    def text_ids(self, text: str, *, parse_special: bool) -> list[int]:
        """Return all the ids of a text, with none around them, even if it is too long to embed."""
        ids: list[int] = []
        for part in self.tokenizer.raw_segments(text, parse_special):
            ids += (
                [part] if isinstance(part, int) else self.tokenizer.encode_part(part, _MOST_COUNTED)
            )
            if len(ids) > _MOST_COUNTED:
                raise LimitError(f"The text has over {_MOST_COUNTED:,} tokens, too many to count.")
        return ids

    def fits(self, inputs: Sequence[list[int]]) -> bool:
        """True if several inputs are worth one batch, and fit in it."""
        packed = _PACKED_ON_A_GPU if self._context.model.uses_gpu else _PACKED_ON_A_CPU
        most = min(self._context.batch_size, packed)
        return len(inputs) <= SEQUENCES and sum(map(len, inputs)) <= most

    def batches(self, inputs: Sequence[list[int]]) -> Iterator[Sequence[list[int]]]:
        """Group inputs, in their order, into what `embed` takes at once."""
        start = 0
        for end in range(1, len(inputs)):
            if not self.fits(inputs[start : end + 1]):
                yield inputs[start:end]
                start = end
        if inputs:
            yield inputs[start:]

    def embed(self, batch: Sequence[list[int]]) -> np.ndarray:
        """Return a row for each input of one batch. They are not normalised."""
        context = self._context
        entries = [
            BatchToken(slot, position, token, True)
            for slot, ids in enumerate(batch)
            for position, token in enumerate(ids)
        ]
        with self._guard.reading():
            for slot in range(SEQUENCES):
                context.memory.trim(slot, 0)
            for start in range(0, len(entries), context.batch_size):
                context.decode(entries[start : start + context.batch_size])
            rows = np.stack([context.pooled(slot) for slot in range(len(batch))])
            self._guard.require_unchanged()
            if not np.isfinite(rows).all():
                context.memory.wipe()  # masked cells still enter attention
                raise NonFiniteError(
                    "The model's values are NaN or infinite for an input.",
                    "Try another type of it, such as F32.",
                )
        return rows

    def interrupt(self) -> None:
        """Abort the current batch before closing. Any thread may call this."""
        self._context.is_stopping = True

    def close(self) -> None:
        self._resources.close()
