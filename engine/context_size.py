"""The size of the context when the user names none."""

from collections.abc import Mapping, Sequence

from ..native.devices import Gpu
from ..native.model import Model
from ..system.resources import available_memory

# llama.cpp claims the whole cache at once, so even a machine with room gets a bounded default.
MOST_CONTEXT = 32768
LEAST_CONTEXT = 2048


def default_context(token_bytes: float, model: Model, gpus: Sequence[Gpu]) -> int:
    total = model.layers_by_device.total()
    shares = {device: count / total for device, count in model.layers_by_device.items()}
    free = {gpu.name: gpu.free_memory for gpu in gpus}
    # Mapped weights count as available memory, but taking it would send them back to the disk.
    is_mapped = model.hardware.mmap and not model.hardware.mlock
    free["CPU"] = available_memory() - model.cpu_bytes * is_mapped
    return fitting_context(model.trained_context, token_bytes, shares, free)


def fitting_context(
    trained: int, token_bytes: float, shares: Mapping[str, float], free: Mapping[str, int]
) -> int:
    """The context that takes at most half of the free memory on each device."""
    rooms = (free[d] / 2 / (token_bytes * share) for d, share in shares.items() if d in free)
    fitting = int(min(rooms, default=MOST_CONTEXT)) // 256 * 256
    return min(trained or MOST_CONTEXT, MOST_CONTEXT, max(fitting, LEAST_CONTEXT))
