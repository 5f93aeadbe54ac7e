"""Find the GPUs that a model may use, and drop the flags that need one where there is none."""

from collections.abc import Sequence
from dataclasses import replace

from ..native.devices import Gpu
from ..native.diagnosis import diagnose, examine, missing_cache_kernel
from ..options.running import DeviceOptions
from ..report import Reporter, SetupError


def usable_gpus(options: DeviceOptions, reporter: Reporter) -> Sequence[Gpu]:
    """Return the GPUs, and say what keeps any from being used."""
    if options.gpu_layers == 0:
        return []
    machine = examine()
    problem = diagnose(machine)
    gpus = [] if problem and problem.is_certain else machine.gpus
    if machine.load_error or (options.hardware.require_gpu and not gpus):
        if problem:
            raise SetupError(problem.cause, problem.remedy)
        raise SetupError(
            "--require-gpu is given, and llama.cpp finds no GPU.", "`glmtool doctor` says more."
        )
    if problem:
        reporter.warning(str(problem))
    if gpus and (warning := missing_cache_kernel(machine, options.hardware)):
        reporter.warning(warning)
    return gpus


def on_the_cpu(options: DeviceOptions, reporter: Reporter) -> DeviceOptions:
    """Return the options for a machine with no GPU."""
    if options.gpu_layers:
        reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
    elif options.gpu_layers is None and options.hardware.places_weights:
        reporter.notice("The flags that place weights have no effect, because there is no GPU.")
    return replace(options, gpu_layers=0)
