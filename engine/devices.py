"""Find the GPUs that a model may use, and drop the flags that need one where there is none."""

from collections.abc import Sequence
from dataclasses import replace

from ..native.devices import Gpu
from ..native.diagnosis import diagnose, examine, missing_cache_kernel
from ..native.rpc.workers import remote_gpus
from ..options.running import DeviceOptions
from ..report import Reporter, SetupError


def usable_gpus(options: DeviceOptions, reporter: Reporter) -> Sequence[Gpu]:
    """Return the workers' devices and then the GPUs, and say what keeps any from being used."""
    hardware = options.hardware
    if options.gpu_layers == 0:
        if hardware.rpc:
            reporter.warning("--rpc has no effect, because -ngl 0 keeps every layer on the CPU.")
        return []
    machine = examine()
    problem = diagnose(machine)
    gpus = [] if problem and problem.is_certain else machine.gpus
    # Beside a worker, llama.cpp would be given the GPU that it cannot run on too.
    needs_one = machine.gpus if hardware.rpc else hardware.require_gpu
    if machine.load_error or (needs_one and not gpus):
        if problem:
            raise SetupError(problem.cause, problem.remedy)
        raise SetupError(
            "--require-gpu is given, and llama.cpp finds no GPU.", "`glmtool doctor` says more."
        )
    if problem:
        reporter.warning(str(problem))
    if gpus and (warning := missing_cache_kernel(machine, hardware)):
        reporter.warning(warning)
    if hardware.rpc and (hardware.cpu_moe or hardware.n_cpu_moe):
        reporter.warning("A worker's layer whose experts stay on this CPU costs a round trip.")
    return [*remote_gpus(hardware.rpc), *gpus]


def on_the_cpu(options: DeviceOptions, reporter: Reporter) -> DeviceOptions:
    """Return the options for a machine with no GPU."""
    if options.gpu_layers:
        reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
    elif options.gpu_layers is None and options.hardware.places_weights:
        reporter.notice("The flags that place weights have no effect, because there is no GPU.")
    return replace(options, gpu_layers=0)
