"""Say what a release will take before it starts, and what --best would gain."""

from ..convert.optimize.estimate import human_time, reading_seconds
from ..convert.targets import gains_from_calibration
from ..measure.corpus import corpus_chunks
from ..model.model_file import open_whole_model
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..report import Reporter, human_size
from ..storage.gguf.header import stand_in
from ..system.resources import decode_threads, usable_cores
from .gate import tokens_to_run
from .planning import LadderPlan

_WEIGHTS_A_SECOND = 70e6  # that one AVX2 core quantises
_BYTES_A_SECOND = 150e6  # of a file that is written, checked and hashed


def announce(
    plan: LadderPlan, options: ReleaseOptions, devices: DeviceOptions, reporter: Reporter
) -> float:
    """Say the release's size and time, and return the time in seconds."""
    size, seconds = sum(file.size for file in plan.files), _seconds(plan, options, devices)
    if options.dry_run:  # otherwise the pipeline says this when it starts
        for step in plan.estimates:
            reporter.notice(step)
    reporter.notice(
        f"The whole release will take about {human_time(seconds)} without a GPU, and "
        f"{human_size(size)} of disk."
    )
    if (second := plan.second_pass) and second.mixes and not second.corpus:
        reporter.notice(f"Using {second.imatrix} again. To calibrate anew, use another folder.")
    pairs = zip(plan.request.mixes[1:], plan.named[1:], strict=True)
    plain = [str(file.name) for mix, file in pairs if gains_from_calibration(mix) and not mix.gptq]
    if plain:
        reporter.notice(
            f"With --best, {', '.join(plain)} would be nearer to the original at the same size: on "
            "the models measured, it about halves the KL divergence. In a new folder, --best "
            "--dry-run says how long that takes."
        )
    return seconds


def _seconds(plan: LadderPlan, options: ReleaseOptions, devices: DeviceOptions) -> float:
    """Add up the time to make, check and measure every file, on this machine's CPU."""
    content, stock = plan.content, len(plan.stock_sizes)
    unwritten = sum(not file.path.exists() or options.force for file in plan.named)
    rate = _WEIGHTS_A_SECOND * (devices.threads or usable_cores())
    seconds = content.parameters * (unwritten + stock) / rate
    seconds += sum(model.size for model in plan.models) / _BYTES_A_SECOND
    runs = len(plan.models) + stock + len(options.rivals.given)
    tokens = runs * tokens_to_run(options.evaluation) + _calibration_tokens(plan)
    seconds += reading_seconds(content, tokens, devices.threads or decode_threads())
    return seconds + sum(plan.estimates.values())


def _calibration_tokens(plan: LadderPlan) -> int:
    """Count the tokens that are run between the two passes."""
    if not ((second := plan.second_pass) and second.corpus) or second.imatrix.exists():
        return 0
    with stand_in(plan.content.metadata, []) as path:
        return corpus_chunks(open_whole_model(path), second.corpus).size
