"""glmtool release"""

from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from .flags import AsJson
from .reporting import print_json, print_lines, print_paths
from .terminal import Terminal


def release(
    terminal: Terminal, options: ReleaseOptions, devices: DeviceOptions, as_json: AsJson = False
) -> bool:
    """Convert, check, verify and describe a ladder of types. Exits 1 at the first fault.

    A type that is over its limit is left out, and the exit status is 1 too. Without --text, quality
    is measured on a short built-in text.
    """
    from ..release.gate import FaultError
    from ..release.releasing import make_release

    try:
        result = make_release(options, devices, terminal)
    except FaultError as fault:
        terminal.error(str(fault))
        return False
    if as_json:
        print_json(result)
    elif options.dry_run:
        print_paths(result.files)
    elif result.url:
        print_lines([result.url])
    else:
        terminal.notice(
            f"The release in {options.folder} is ready. Run the same command with --upload, or for "
            "a new repository run:"
        )
        print_lines([result.upload_command])
    return True
