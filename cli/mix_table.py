"""Show the mix that was found by a search: its types by kind of tensor and by depth."""

from itertools import groupby
from typing import TYPE_CHECKING

from ..report import human_size

if TYPE_CHECKING:
    from ..convert import OutputFile


def mix_table(file: "OutputFile") -> list[str]:
    """Return the lines of a table of the types that a searched mix has."""
    assert file.search
    kinds: dict[str, list[tuple[str, str]]] = {}
    for tensor in (tensor for tensor in file.tensors if len(tensor.shape) > 1):
        first, *rest = tensor.name.removesuffix(".weight").split(".", 2)
        layer, kind = rest if first == "blk" else ("", ".".join([first, *rest]))
        kinds.setdefault(kind, []).append((layer, tensor.type))
    search, width = file.search, max(map(len, kinds))
    lines = [
        f"{file.name}: {file.size:,} of {search.target_size:,} bytes, "
        f"{file.bits_per_weight:.2f} bits a weight"
    ]
    lines += [f"  {kind:<{width}}  {_by_depth(layers)}" for kind, layers in kinds.items()]
    if search.relative_speed is not None:
        lines.append(
            f"  Estimated speed of decoding on a CPU: {search.relative_speed:.2f} times "
            f"{search.stock_type or file.type}'s."
        )
    if search.stock_size is None:
        return [*lines, "  This mix follows the rules, and was not measured."]
    return [
        *lines,
        f"  KL divergence on held-out text: {search.kl_divergence:.4f} in {human_size(file.size)}. "
        f"{search.stock_type} has {search.stock_kl_divergence:.4f} "
        f"in {human_size(search.stock_size)}.",
    ]


def _by_depth(layers: list[tuple[str, str]]) -> str:
    """Describe runs of layers, such as "0 Q6_K, 1-28 Q4_K, 29 Q6_K"."""
    runs = []
    for kind, run in groupby(
        sorted(layers, key=lambda pair: int(pair[0] or 0)), lambda pair: pair[1]
    ):
        first, *rest = (layer for layer, _ in run)
        runs.append(f"{first}-{rest[-1]} {kind}" if rest else f"{first} {kind}".strip())
    return ", ".join(runs)
