"""Small models with experts that only torch can make: with an MTP layer, a projector or an adapter.

Run as a module, this puts them in scripts/gpu-check's kit, whose machine has no torch.
"""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from glmtool.convert import convert

from . import seeing
from .portable import HAS_TORCH, LAYOUTS

KIT = LAYOUTS.with_name("models")


def _drafting(folder):
    from . import mtp

    return [mtp.with_a_good_layer(folder, "4.5")[0]]


def _seeing(folder):
    _, done = seeing.converted(folder, "4.5v")
    return [done.files[0].path, done.projector.path]


def _adapted(folder):
    from . import reference

    reference.with_adapter(folder, "4.5", target_modules="all-linear")
    base = convert(folder / "base", folder / "base.gguf", outtype="f32")
    adapter = convert(folder / "adapter", folder / "a.gguf", base=folder / "base", as_adapter=True)
    return [base.files[0].path, adapter.files[0].path]


_MAKERS = {"drafting": _drafting, "seeing": _seeing, "adapted": _adapted}


@cache
def prepared(name):
    """The model's GGUF, and then its projector's or its adapter's if it has one."""
    if not HAS_TORCH:
        return sorted(KIT.glob(f"{name}-*.gguf"))
    folder = tempfile.mkdtemp(prefix="glmtool-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return _MAKERS[name](Path(folder))


def chat_options(name):
    """The model's path, the options that use what it has, and a conversation of over 32 tokens."""
    path, *others = prepared(name)
    options = {"drafting": {"spec_type": "mtp"}, "adapted": {"lora": others}}
    parts = ["Hello. What is there to see, and how are you today?"]
    parts += [seeing.noise(0)] * (name == "seeing")
    return path, options.get(name) or {"mmproj": others[0]}, [seeing.asking(*parts)]


if __name__ == "__main__":
    KIT.mkdir(parents=True, exist_ok=True)
    for name in _MAKERS:
        for number, path in enumerate(prepared(name)):
            shutil.copy(path, KIT / f"{name}-{number}.gguf")
