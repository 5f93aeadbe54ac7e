"""Say in llama.cpp's model parameters which device holds each weight."""

import ctypes
from typing import Any

from ..options.hardware import Hardware
from ..report import OptionError, excerpt
from . import devices
from .rpc.workers import Workers


class Override(ctypes.Structure):
    """llama.cpp's llama_model_tensor_buft_override."""

    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def set_placement(
    api: Any, parameters: Any, hardware: Hardware, workers: Workers, first: list[Override]
) -> list[object]:
    """Set where the weights go. Returns the arrays that must outlive the parameters.

    The overrides in `first` win over the user's.
    """
    if hardware.mlock or not hardware.mmap:
        modes = ["MMAP"] * hardware.mmap + ["MLOCK"] * hardware.mlock
        parameters.load_mode = getattr(api, f"LLAMA_LOAD_MODE_{'_'.join(modes) or 'NONE'}")
    parameters.use_extra_bufts = hardware.repack
    overrides = _overrides(hardware, workers, first, uses_gpus=parameters.n_gpu_layers != 0)
    parameters.tensor_buft_overrides = ctypes.addressof(overrides)
    if parameters.n_gpu_layers == 0:
        # Given a device, llama.cpp runs large batches on it even with no layer there.
        no_devices = (ctypes.c_void_p * 1)()
        parameters.devices = ctypes.addressof(no_devices)
        return [overrides, no_devices]
    parameters.split_mode = getattr(api, f"LLAMA_SPLIT_MODE_{hardware.split_mode.upper()}")
    found = len(workers.devices) + len(devices.gpus())
    if (given := len(hardware.tensor_split)) > found:
        raise OptionError(f"--tensor-split is for {given} GPUs, and llama.cpp finds {found}.")
    shares = (ctypes.c_float * api.llama_max_devices())(*hardware.tensor_split)
    parameters.tensor_split = shares
    chosen = (ctypes.c_void_p * (found + 1))(*workers.devices.values(), *devices.gpu_devices())
    if workers.devices:  # they come first, as in llama.cpp, so that the logits arise here
        parameters.devices = ctypes.addressof(chosen)
    return [overrides, shares, chosen]


def _overrides(
    hardware: Hardware, workers: Workers, first: list[Override], *, uses_gpus: bool
) -> "ctypes.Array[Override]":
    kinds = {name.upper(): kind for name, kind in devices.buffer_types().items()}
    kinds |= {name.upper(): devices.buffer_type(each) for name, each in workers.devices.items()}
    kinds = kinds if uses_gpus else {"CPU": kinds["CPU"]}
    overrides = first.copy()
    for pattern, device in hardware.overrides:
        if device.upper() not in kinds:
            raise OptionError(
                f"-ot names {excerpt(device)}. The devices in use are {', '.join(kinds)}."
            )
        overrides.append(Override(pattern.encode(errors="replace"), kinds[device.upper()]))
    return (Override * (len(overrides) + 1))(*overrides)
