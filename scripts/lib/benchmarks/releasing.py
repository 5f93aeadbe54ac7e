"""The release gate and calibration, each beside what it replaces."""

import argparse
import inspect
import shutil
import sys
import textwrap
from pathlib import Path

from glmtool.convert import convert
from glmtool.release import edit, imatrix, verify
from glmtool.system.resources import decode_threads
from tests.support import published, real, synthetic

from .measure import GLMTOOL, Target, measure, peer_program, race, synced_copy

_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_OPEN = "import sys, gguf; gguf.GGUFReader(sys.argv[1])"


def gate(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b", options.layers, original_layout=False)
    real.copy(folder, "GLM-4-9B-0414/chat_template.jinja")
    right, out = convert(folder, scratch / "right.gguf").files[0].path, scratch / "out"
    shutil.rmtree(folder)

    def warm() -> None:
        """The machine may drop a file from its page cache, which would decide the race."""
        measure(["cat", right])
        measure([GLMTOOL, "repair", right, "--dry-run"])

    reading = {
        "inspect": [GLMTOOL, "inspect", right],
        "check": [GLMTOOL, "check", right],
        "gguf.GGUFReader": [sys.executable, "-c", _OPEN, right],
    }
    inspecting, checking, opening = race(reading, out, options.runs, before=warm).values()
    edit(right, in_place=True, force=True, remove=[published.EOM, published.ALL_IDS])
    writing = {"repair": [GLMTOOL, "repair", right, "-o", out], "cp": synced_copy(right, out)}
    repairing, copying = race(writing, out, options.runs, before=warm).values()
    speed_up = opening.seconds / inspecting.seconds
    return [
        Target("inspect: speed against the gguf package", speed_up, "x", at_least=20),
        Target("check", checking.seconds, "s", at_most=2),
        Target("repair: time against cp", repairing.seconds / copying.seconds, "x", at_most=1.3),
    ]


def _calibration_text(scratch: Path) -> Path:
    """Prose and code that every Python has, and that verify's own text does not share."""
    from pydoc_data.topics import topics

    parts = [topics["exceptions"], inspect.getsource(textwrap)[:3000], topics["execmodel"]]
    (path := scratch / "calibration.txt").write_text("\n".join(" ".join(p.split()) for p in parts))
    return path


def calibrate(options: argparse.Namespace, scratch: Path) -> list[Target]:
    model, out = convert(_SMOL, scratch, outtype="q8_0").files[0].path, scratch / "out"
    text = _calibration_text(scratch)
    text.write_text(4 * text.read_text())
    common = ["-m", model, "-f", text, "-o", out / "imatrix.gguf"]
    common += ["--chunks", "8", "-t", str(decode_threads())]
    commands = {
        "glmtool imatrix": [GLMTOOL, "imatrix", *common],
        "llama-imatrix": [peer_program(options.llama_cpp, "llama-imatrix"), *common],
    }
    ours, peer = race(commands, out, options.runs).values()
    ratio = ours.seconds / peer.seconds
    return [Target("imatrix: time against llama-imatrix", ratio, "x", at_most=1.15)]


def calibrated(options: argparse.Namespace, scratch: Path) -> list[Target]:
    whole, eight = (file.path for file in convert(_SMOL, scratch, outtype="f16,q8_0").files)
    matrix = imatrix(eight, scratch / "imatrix.gguf", text=_calibration_text(scratch)).path
    verify(whole, save_logits=(logits := scratch / "logits"))
    targets = []
    for outtype in ("Q2_K", "Q4_0"):
        figures = []
        for given in (None, matrix):
            (file,) = convert(_SMOL, scratch, outtype=outtype, imatrix=given, force=True).files
            result = verify(file.path, source=_SMOL, baseline=logits)
            print(outtype, "with" if given else "without", *(s.detail for s in result.steps[2::2]))
            figures.append(result.quality.kl_divergence)
        what = f"{outtype}: KL divergence with a matrix against without"
        targets.append(Target(what, figures[1] / figures[0], "x", at_most=1))
    return targets
