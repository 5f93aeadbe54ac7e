"""The memory that this machine has free, and what the loader's plan would make of it."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from ..native.devices import Gpu
from ..options.hardware import DEFAULT_HARDWARE, Hardware
from ..options.running import ChatOptions, DeviceOptions
from ..report import Reporter
from .context_size import LEAST_CONTEXT, STEP
from .devices import usable_gpus
from .footprint import Footprint
from .main_memory import free_main_memory
from .placement import Placement, place

_SHARE_OF_THE_LIMIT = 0.9  # the free memory will differ a little when the model is loaded


class Capacity(NamedTuple):
    """The GPUs that a model may use, and the bytes of main memory that are free."""

    gpus: Sequence[Gpu]
    main: int

    @property
    def total(self) -> int:
        """The free bytes of the main memory and the discrete GPUs together."""
        return self.main + sum(gpu.free_memory for gpu in self.gpus if not gpu.is_integrated)

    def plan(
        self, model: Footprint, contexts: Sequence[int], hardware: Hardware = DEFAULT_HARDWARE
    ) -> Placement:
        """Return the plan that the loader would follow."""
        return place(model, contexts, self.gpus, self.main, hardware)

    def largest_context(self, model: Footprint, trained: int, plan: Placement) -> int:
        """Return the longest context that moves no weights to a slower place than this plan has.

        If the plan does not fit, it is the longest that does. It is 0 if none does.
        """
        if not fits(plan) and not fits(plan := self.plan(model, [min(LEAST_CONTEXT, trained)])):
            return 0

        def is_worse(steps: int) -> bool:
            other = self.plan(model, [size := min(steps * STEP, trained)])
            spills = not fits(other) or (other.on_disk and not plan.on_disk)
            return bool(spills) or not other.is_as_good_as(plan._replace(context=size))

        choices = range(1, -(-trained // STEP) + 1)
        if (count := bisect_left(choices, True, key=is_worse)) == len(choices):
            return trained
        return max(int(count * _SHARE_OF_THE_LIMIT) * STEP, min(plan.context, trained))


def capacity(reporter: Reporter) -> Capacity:
    """Measure the free memory as the loader does, and say what keeps a GPU from being used."""
    gpus = usable_gpus(DeviceOptions(), reporter)
    return Capacity(gpus, free_main_memory(gpus))


def fits(plan: Placement) -> bool:
    """True if nothing stays on the disk but experts. Other weights are read for every token."""
    return plan.caches_experts or not plan.on_disk


def least_memory(model: Footprint, context: int, *, with_disk: bool = False) -> int:
    """Return the least main memory that holds a model and this context, with no GPU.

    With `with_disk`, its experts may stay on the disk.
    """

    def is_enough(memory: int) -> bool:
        plan = Capacity([], memory).plan(model, [context])
        return fits(plan) if with_disk else not (plan.on_disk or plan.caches_experts)

    return bisect_left(range(1 << 50), True, key=is_enough)


def require_context(context: int | None) -> None:
    """Refuse a value of -c that `chat` would refuse."""
    ChatOptions(context=context)
