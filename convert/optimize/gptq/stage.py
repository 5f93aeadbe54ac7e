"""Round the tensors that share an input, and keep plain rounding for any that it serves better."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType

from ....measure.coverage import EMBEDDINGS
from ....native.rows import to_float32
from ....quant.encode import encode_rows, require_encodable
from ....quant.kernels import LANES
from ....storage.disk.output import Output
from ....storage.gguf.header import byte_size
from ....storage.tensor import LazyTensor
from ....system.blas import blas_threads
from ....system.threads import run_all
from ...write.stream import CHUNK_WEIGHTS
from ..distortion import rounded
from .matrix.formats import FORMATS
from .matrix.input_statistics import Activations, InputStatistics
from .matrix.rows import gain_of, round_rows
from .paired_pass import StageInputs
from .tensor_cache import RoundedTensorCache

_TALLEST_TILE = 1024
_JUDGED_SHARE = 8  # one row in so many is tried on the held-out tokens


@dataclass
class TensorRounding:
    """One tensor, while it is rounded into its file."""

    tensor: LazyTensor
    kind: GGMLQuantizationType
    output: Output
    may_move: bool = False
    """False for an embedding, whose rows are also looked up and must keep their meaning."""
    importance: dict[int, np.ndarray] = field(default_factory=dict)
    """For each matrix."""
    savings: dict[int, float] = field(default_factory=dict)
    """For each tile: how much less error it has on held-out tokens than with plain rounding."""

    @property
    def height(self) -> int:
        return self.tensor.shape[-2]

    @property
    def is_covered(self) -> bool:
        """False for a type that can only be rounded plainly."""
        return self.kind in FORMATS or self.kind == GGMLQuantizationType.F32

    def round_tile(
        self, start: int, stop: int, statistics: InputStatistics, validation: Activations
    ) -> None:
        """Round some rows with GPTQ, and note what that saves on the held-out tokens."""
        rows = self.tensor.read_float32(start, stop)
        hessian = statistics.factored_hessian(self.kind)
        require_encodable(rows, self.kind, self.tensor.origin)
        which = slice(start % self.height, (stop - 1) % self.height + 1)
        corrected = statistics.corrected_weights(rows, which, hessian) if self.may_move else rows
        is_router = self.kind == GGMLQuantizationType.F32
        data = corrected if is_router else round_rows(corrected, self.kind, hessian)
        self._write(start, data)
        step = 1 if is_router else _JUDGED_SHARE
        some, which = rows[::step], slice(which.start, which.stop, step)
        ours = to_float32(np.ascontiguousarray(data[::step]), self.kind)
        plain = some
        if not is_router:  # with our gain, whose worth a squared error does not show
            plain = gain_of(self.kind) * rounded(some, self.kind, statistics.importance)
        self.savings[start] = validation.error(some, which, plain) - validation.error(
            some, which, ours
        )

    def round_plainly(self, threads: int) -> None:
        """Round the whole tensor as an imatrix would, with no error feedback."""

        def encode(span: tuple[int, int]) -> None:
            tensor, columns = self.tensor, self.importance.get(span[0] // self.height)
            rows = tensor.read(*span)
            self._write(
                span[0], *encode_rows(rows, tensor.type, [self.kind], columns, tensor.origin)
            )

        run_all(encode, self.tensor.spans(CHUNK_WEIGHTS), threads)

    def _write(self, row: int, data: np.ndarray) -> None:
        offset = row * byte_size(self.kind, self.tensor.shape[-1])
        self.output.write(offset, np.ascontiguousarray(data).data)


def round_stage(
    tensors: Mapping[str, LazyTensor], inputs: StageInputs, cache: RoundedTensorCache, threads: int
) -> list[str]:
    """Round the tensors that share an input into the cache.

    Returns the names of those that GPTQ made worse, which are rounded plainly instead.
    """
    with ExitStack() as stack:
        jobs = {
            name: TensorRounding(
                tensor,
                cache.types[name],
                stack.enter_context(cache.writing(name)),
                may_move=name not in EMBEDDINGS,
            )
            for name, tensor in tensors.items()
        }
        round_matrix = partial(_round_matrix, list(jobs.values()), inputs)
        if inputs.matrices == 1:
            round_matrix(0, threads=threads)
        else:
            run_all(partial(round_matrix, threads=1), iter(range(inputs.matrices)), threads)
        worse = [name for name, job in jobs.items() if not sum(job.savings.values()) >= 0]
        for name, job in jobs.items():
            if name in worse or not job.is_covered:
                job.round_plainly(threads)
    return worse


def _round_matrix(
    jobs: list[TensorRounding], inputs: StageInputs, matrix: int, threads: int
) -> None:
    calibrating, validation = inputs.of(matrix)
    covered = [job for job in jobs if job.is_covered]
    # The limit is the whole process's, so experts that are rounded side by side leave it alone.
    with blas_threads(threads) if threads > 1 else nullcontext():
        moving = sum(job.height for job in covered if job.may_move)
        statistics = InputStatistics(calibrating, inputs.pool, moving, is_routed=inputs.is_routed)
        for job in covered:
            statistics.factored_hessian(job.kind)
    for job in jobs:
        job.importance[matrix] = statistics.importance

    def tiles() -> Iterator[Callable[[], None]]:
        for job in covered:
            count = -(-job.height // (_TALLEST_TILE * threads)) * threads
            step = -(-job.height // (count * LANES)) * LANES
            first, last = matrix * job.height, (matrix + 1) * job.height
            for start in range(first, last, step):
                yield partial(
                    job.round_tile, start, min(start + step, last), statistics, validation
                )

    run_all(lambda tile: tile(), tiles(), threads)
