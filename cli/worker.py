"""glmtool worker"""

import signal
import sys

from ..options.rpc import WorkerOptions
from .terminal import Terminal, write_result


def worker(terminal: Terminal, options: WorkerOptions) -> None:
    """Offer this machine's GPUs, or else its CPU and memory, to a model on another machine.

    It prints its address when it is ready, which `chat` and `serve` take as --rpc. The protocol
    has no authentication, so it listens on loopback unless --host says otherwise.
    """
    from ..native.rpc.listener import run_worker

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a service's usual end, as for `serve`
    run_worker(options, lambda address: write_result(f"{address}\n"), reporter=terminal)
