"""glmtool doctor"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from ..options.declare import Flag
from ..report import human_size
from ..version import VERSION
from .flags import AsJson
from .reporting import print_json, print_lines
from .terminal import Terminal

if TYPE_CHECKING:
    from ..native.diagnosis import Machine

_Fix = Annotated[
    bool, Flag("--fix", "Install a better build of llama.cpp, once it has passed a test.")
]
_Compile = Annotated[
    bool,
    Flag("--compile", "Like --fix, but compile llama.cpp even if nothing is wrong. That adds RPC."),
]


def doctor(
    fix: _Fix = False, compiles: _Compile = False, as_json: AsJson = False, *, terminal: Terminal
) -> bool:
    """Show what llama.cpp can use here, and how to fix a build that misses the GPU.

    Exits 1 if it finds a problem, or with --fix if one remains.
    """
    from ..native.diagnosis import diagnose, examine
    from ..native.fixing import fix_build

    machine = fix_build(terminal, compiles=compiles) if fix or compiles else examine()
    problem = diagnose(machine)
    shown = ("cause", "advice", "command", "is_certain")
    facts = _facts(machine) | {"problem": problem and {key: getattr(problem, key) for key in shown}}
    if as_json:
        print_json(facts)
    else:
        print_lines(_lines(facts))
    return not (problem and problem.is_certain)


def _facts(machine: "Machine") -> dict[str, Any]:
    import platform
    from importlib.metadata import PackageNotFoundError, version

    from gguf import GGMLQuantizationType

    from ..quant.kernels import path_for
    from ..system import nvidia, resources

    try:
        binding = version("llama-cpp-python")
    except PackageNotFoundError:
        binding = None
    driver, cuda = machine.driver, machine.driver and nvidia.newest_cuda()
    newest = f"{cuda[0]}.{cuda[1]}" if cuda and cuda[0] else None
    return {
        "versions": {
            "glmtool": VERSION,
            "llama-cpp-python": binding,
            "Python": platform.python_version(),
        },
        "backends": [asdict(backend) for backend in machine.backends],
        "rpc": machine.has_rpc,
        "cpu": {"threads": resources.decode_threads(), "free_memory": resources.available_memory()},
        "gpus": [asdict(gpu) for gpu in machine.gpus],
        "driver": asdict(driver) | {"cuda": newest} if driver else None,
        "quantizer": path_for(GGMLQuantizationType.BF16, GGMLQuantizationType.Q4_K),
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    from ..quant.kernels import GGML

    cpu, path = facts["cpu"], facts["quantizer"]
    versions = (f"{name} {number or 'is missing'}" for name, number in facts["versions"].items())
    without_kernels = "ggml's own, which is slower. Reinstall glmtool with a C compiler at hand."
    add_rpc = ". For `worker` and --rpc, run `glmtool doctor --compile`." * bool(facts["backends"])
    sections = {
        "Versions": [", ".join(versions)],
        "Backends": [_backend(**each) for each in facts["backends"]] or ["none"],
        "RPC": ["yes" if facts["rpc"] else f"no{add_rpc}"],
        "Devices": [
            f"CPU: {cpu['threads']} threads, {human_size(cpu['free_memory'])} free",
            *(_gpu(**each) for each in facts["gpus"]),
        ],
        "Driver": _driver(**facts["driver"]) if facts["driver"] else ["no NVIDIA driver"],
        "Quantiser": [without_kernels if path == GGML else path],
    }
    lines = [
        f"{'' if n else title:<11}{line}"
        for title, section in sections.items()
        for n, line in enumerate(section)
    ]
    if problem := facts["problem"]:
        lines += ["", problem["cause"], problem["advice"]]
        lines += ["", f"    {problem['command']}"] if problem["command"] else []
    else:
        lines += ["", f"No problem found. Models run on the {'GPU' if facts['gpus'] else 'CPU'}."]
    return lines


def _backend(name: str, features: dict[str, str]) -> str:
    listed = (key if value == "1" else f"{key}={value}" for key, value in features.items())
    return f"{name}: {' '.join(listed)}".removesuffix(": ")


def _gpu(
    name: str, description: str, free_memory: int, total_memory: int, is_integrated: bool
) -> str:
    memory = f"{human_size(free_memory)} free of {human_size(total_memory)}"
    return f"{name}: {description}, {memory}" + ", shared with the CPU" * is_integrated


def _driver(version: str, cuda: str | None, cards: list[dict[str, Any]]) -> list[str]:
    from ..native.diagnosis import dotted

    lines = [f"NVIDIA {version}" + (f", for CUDA up to {cuda}" if cuda else "")]
    for card in cards:
        memory = card["memory"] and human_size(card["memory"])
        capability = card["capability"] and f"compute capability {dotted(card['capability'])}"
        lines.append(", ".join(filter(None, (card["name"], memory, capability))))
    return lines
