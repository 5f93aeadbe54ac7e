"""What chat takes from the file and the machine when it is not told otherwise."""

from collections.abc import Mapping, Sequence

from gguf import Keys

from ..eog import find_stop_tokens, stored_stop_ids
from ..markup.template import Template
from ..native.devices import Gpu, available_memory
from ..native.model import Model
from ..native.sampler import Sampling, with_defaults
from ..report import GlmtoolError, Reporter
from ..storage.reader import Header
from ..vocab import Vocab

# llama.cpp claims the whole cache at once, so even a machine with room gets a bounded default.
MOST_CONTEXT = 32768
LEAST_CONTEXT = 2048

_SAMPLING_KEYS = {
    "temperature": (Keys.General.SAMPLING_TEMP, float),
    "top_k": (Keys.General.SAMPLING_TOP_K, int),
    "top_p": (Keys.General.SAMPLING_TOP_P, float),
    "min_p": (Keys.General.SAMPLING_MIN_P, float),
    "repeat_penalty": (Keys.General.SAMPLING_PENALTY_REPEAT, float),
    "repeat_last_n": (Keys.General.SAMPLING_PENALTY_LAST_N, int),
}


def model_sampling(header: Header, reporter: Reporter) -> Sampling:
    sampling = Sampling()
    for name, (key, kind) in _SAMPLING_KEYS.items():
        try:
            sampling = with_defaults(Sampling(**{name: header.get(key, kind)}), sampling)
        except GlmtoolError as error:
            reporter.warning(f"The model's {key} is ignored: {error}")
    return sampling


def stop_ids(
    header: Header, vocab: Vocab, template: Template | None, model: Model, reporter: Reporter
) -> set[int]:
    """The file's own stop set, and what our rules find that its maker left out."""
    # Only added tokens: llama.cpp also stops on an ordinary token that spells `</s>`.
    known = {*stored_stop_ids(header), *filter(model.ends_generation, vocab.added.values())}
    found = [stop.id for stop in find_stop_tokens(vocab, template, {}, Reporter())]
    if missing := [token for token in found if token not in known]:
        reporter.notice(
            f"Also stopping on {', '.join(map(vocab.label, missing))}, "
            "which the file does not list as ending a turn."
        )
    return known.union(missing)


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
