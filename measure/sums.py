"""The sums of squared inputs, and llama.cpp's GGUF format for them."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType

from ..native.observer import Product
from ..options.output import UNSPLIT
from ..report import DamagedError, MismatchError
from ..storage.disk.output import whole_file
from ..storage.disk.ownership import Inputs, Ledger
from ..storage.gguf.header import Metadata
from ..storage.gguf.splitting import TensorEntry, lay_out_files
from .imatrix import COUNTS, SUMS, Imatrix


class Tally(NamedTuple):
    """One tensor's sums of squared inputs, and how many inputs were summed."""

    squares: np.ndarray
    """A row for each count. F32, as in the file, so that a resumed run gives the same bytes."""
    counts: np.ndarray
    """The number of inputs: one count for each expert, or one for the whole tensor."""


@dataclass
class Sums:
    """An importance matrix in memory, while it is being computed."""

    tallies: dict[str, Tally] = field(default_factory=dict)

    def see(self, product: Product) -> None:
        """Add the inputs of one matrix multiplication."""
        name, (outer, inner), inputs, experts = product
        width = inputs.shape[-1]
        if experts is None:
            squares = np.einsum("abij,abij->abj", inputs, inputs)
            folded = squares.reshape(-1, outer, squares.shape[1] // inner, inner, width)
            tally = self._tally(name, 1, outer * inner * width)
            tally.squares[0] += folded.sum(axis=(0, 2)).ravel()
            tally.counts[0] += inputs.size // (outer * inner * width)
            return
        tally, choices = self._tally(name, inner, width), experts.ravel()
        tokens, turns = np.divmod(np.argsort(choices, kind="stable"), experts.shape[1])
        turns %= inputs.shape[2]  # the first matrices of a token's experts share one input
        counts = np.bincount(choices, minlength=inner)
        ends = np.cumsum(counts)
        for expert in np.flatnonzero(counts):
            chosen = slice(ends[expert] - counts[expert], ends[expert])
            rows = inputs[0, tokens[chosen], turns[chosen]]
            tally.squares[expert] += np.einsum("ij,ij->j", rows, rows)
        tally.counts[:] += counts

    def add(self, other: Imatrix) -> None:
        """Add the sums and counts of another imatrix."""
        for name, entry in other.tensors.items():
            squares, counts = other.weight * entry.sums(), other.weight * entry.counts
            ours = self._tally(name, len(counts), entry.size // len(counts))
            fewer, matrices = sorted([len(counts), len(ours.counts)])
            if ours.squares.size != entry.size or fewer not in (1, matrices):
                raise MismatchError(
                    f"{other.file} was made for another model: {name} has another size."
                )
            self.tallies[name] = Tally(
                ours.squares.reshape(matrices, -1) + squares.reshape(matrices, -1),
                (ours.counts + counts).astype(np.float32),
            )

    def require_finite(self) -> None:
        for name, tally in self.tallies.items():
            if not np.isfinite(tally.squares).all():
                raise DamagedError(
                    f"The input of {name} is not finite, so the model is damaged or overflows its "
                    "type.",
                    "Run `glmtool check --deep` on it.",
                )

    def checksum(self) -> int:
        crc = 0
        for name, tally in sorted(self.tallies.items()):
            for part in (name.encode(), *(each.astype("<f4").tobytes() for each in tally)):
                crc = zlib.crc32(part, crc)
        return crc

    def write(
        self,
        path: Path,
        metadata: Metadata,
        replace: bool,
        inputs: Inputs,
        ledger: Ledger | None = None,
    ) -> None:
        arrays: dict[str, np.ndarray] = {}
        for name, (squares, counts) in sorted(self.tallies.items()):
            arrays |= {name + SUMS: squares, name + COUNTS: counts[:, None]}
        entries = (
            TensorEntry(n, a.shape, GGMLQuantizationType.F32, a.nbytes) for n, a in arrays.items()
        )
        (layout,) = lay_out_files(metadata, entries, UNSPLIT)
        with whole_file(path, layout.size, replace, inputs, ledger=ledger) as file:
            file.write(0, layout.header)
            for name, array in arrays.items():
                file.write(layout.start(name), np.ascontiguousarray(array, "<f4").data)

    def _tally(self, name: str, count: int, width: int) -> Tally:
        if name not in self.tallies:
            self.tallies[name] = Tally(np.zeros((count, width), "f4"), np.zeros(count, "f4"))
        return self.tallies[name]
