"""The flags that say where a model goes, which a verb receives as one `Hardware`."""

import inspect
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

from typer import Option

from ..native.hardware import BATCH_SIZE, CACHE_TYPES, SPLIT_MODES, Hardware
from ..report import GlmtoolError, excerpt
from .model_options import number

_SWITCH = {"on": True, "off": False, "auto": None}


def _cache_type(letter: str, help: str) -> Any:
    return Option(f"-ct{letter}", f"--cache-type-{letter}", metavar="TYPE", help=help)


def _read_flags(
    require_gpu: Annotated[
        bool, Option("--require-gpu", help="Fail rather than run on the CPU alone.")
    ] = False,
    cpu_moe: Annotated[
        bool, Option("-cmoe", "--cpu-moe", help="Keep all routed experts on the CPU.")
    ] = False,
    n_cpu_moe: Annotated[
        int | None, number("-ncmoe", "--n-cpu-moe", help="The same, in the first N layers.")
    ] = None,
    override_tensor: Annotated[
        list[str] | None,
        Option(
            "-ot",
            "--override-tensor",
            metavar="REGEX=DEVICE",
            help="Put these tensors there. May be repeated.",
        ),
    ] = None,
    tensor_split: Annotated[
        str | None,
        Option("-ts", "--tensor-split", metavar="N,N", help="Each GPU's share of the model."),
    ] = None,
    split_mode: Annotated[
        str,
        Option(
            "-sm", "--split-mode", metavar="MODE", help=f"Across GPUs: {', '.join(SPLIT_MODES)}."
        ),
    ] = "layer",
    flash_attn: Annotated[
        str, Option("-fa", "--flash-attn", metavar="on|off|auto", help="Flash attention.")
    ] = "auto",
    cache_type_k: Annotated[str, _cache_type("k", f"For keys: {', '.join(CACHE_TYPES)}.")] = "f16",
    cache_type_v: Annotated[str, _cache_type("v", "For values: the same.")] = "f16",
    batch_size: Annotated[
        int | None, number("-b", "--batch-size", help="Prompt tokens a step. Default: as -ub.")
    ] = None,
    ubatch_size: Annotated[
        int, number("-ub", "--ubatch-size", help="Tokens that are computed at once.")
    ] = BATCH_SIZE,
    no_mmap: Annotated[
        bool, Option("--no-mmap", help="Read the weights into memory instead of mapping them.")
    ] = False,
    mlock: Annotated[bool, Option("--mlock", help="Keep the weights out of swap.")] = False,
) -> Hardware:
    if flash_attn.lower() not in _SWITCH:
        raise GlmtoolError(f"--flash-attn must be on, off or auto, and is {excerpt(flash_attn)}.")
    return Hardware(
        require_gpu=require_gpu,
        cpu_moe=cpu_moe,
        n_cpu_moe=n_cpu_moe,
        override_tensors=[each for text in override_tensor or () for each in _overrides(text)],
        tensor_split=() if tensor_split is None else _shares(tensor_split),
        split_mode=split_mode,
        flash_attention=_SWITCH[flash_attn.lower()],
        cache_type_k=cache_type_k,
        cache_type_v=cache_type_v,
        batch_size=batch_size,
        ubatch_size=ubatch_size,
        mmap=not no_mmap,
        mlock=mlock,
    )


ReadHardware = Callable[[], Hardware]
"""It checks the flags, so a verb calls it where errors are shown."""


def with_hardware_flags(verb: Callable[..., None]) -> Callable[..., None]:
    """The flags take the place of the verb's parameter `hardware`, which is a ReadHardware."""
    flags = inspect.signature(_read_flags).parameters

    @wraps(verb)
    def command(**values: Any) -> None:
        given = {name: values.pop(name) for name in flags}
        verb(**values, hardware=partial(_read_flags, **given))

    parameters = [
        each
        for name, own in inspect.signature(verb).parameters.items()
        for each in (flags.values() if name == "hardware" else [own])
    ]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _overrides(text: str) -> list[str]:
    """A comma separates them only after a device, since a pattern may hold one."""
    return re.findall(r"(.+?=[^,=]+|.+)(?:,|$)", text, re.DOTALL) or [text]


def _shares(text: str) -> list[float]:
    try:
        return [float(share) for share in re.split("[,/]", text)]
    except ValueError:
        raise GlmtoolError(
            f"--tensor-split takes numbers, such as 3,1, and got {excerpt(text)}."
        ) from None
