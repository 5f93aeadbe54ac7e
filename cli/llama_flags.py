"""Read the flags of llama.cpp's programs: as one of ours, as nothing, or with what to use."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ..report import OptionError

# Each key is a flag, with VALUE if it takes any value, or with the one value that is meant.
_LAYERS = {
    f"{flag} {value}": meaning
    for flag in ("-ngl", "--gpu-layers", "--n-gpu-layers")
    for value, meaning in (("all", "-ngl 999"), ("auto", ""))
}
_HUB = dict.fromkeys(("-hf VALUE", "-hfr VALUE", "--hf-repo VALUE"), "-m VALUE")
_RUNNING = {
    **_LAYERS,
    **_HUB,
    **dict.fromkeys(("--jinja", "-cb", "--cont-batching", "-kvu", "--kv-unified", "--mmap"), ""),
    **dict.fromkeys(("--no-warmup", "--no-context-shift", "--cache-prompt", "-cnv"), ""),
    **dict.fromkeys(("-tb VALUE", "--threads-batch VALUE", "--cache-reuse VALUE"), ""),
    **dict.fromkeys(("--reasoning-format auto", "--reasoning-format deepseek"), ""),
    **dict.fromkeys(("--fit on", "-fit on", "--reasoning auto", "--mmproj-auto"), ""),
    **dict.fromkeys(("-v", "--verbose"), "--debug"),
    **dict.fromkeys(("-hfd VALUE", "--hf-repo-draft VALUE"), "-md VALUE"),
    "--reasoning on": "--think",
    "--reasoning off": "--no-think",
    "--no-mmproj-auto": "--no-mmproj",
    "--slot-save-path VALUE": "",  # llama-server stores nothing there until a client asks
}
_MEANINGS = {
    "convert": {
        "--remote": "--stream",
        "--no-nextn": "--no-mtp",
        "--no-lazy": "",
        "--use-temp-file": "",
    },
    "quantize": {"--max-buffer-size VALUE": ""},
    "split": {"--split": ""},
    "merge": {"--merge": ""},
    "imatrix": {
        **_LAYERS,
        **_HUB,
        **dict.fromkeys(("--no-ppl", "--output-format gguf", "--chunks -1"), ""),
        **dict.fromkeys(("-ofreq VALUE", "--output-frequency VALUE", "--save-frequency VALUE"), ""),
        **dict.fromkeys(("-lv VALUE", "--verbosity VALUE"), ""),
        "--output-file VALUE": "-o VALUE",
        "--file VALUE": "-f VALUE",
    },
    "release": {**_LAYERS, "--resume": "", "--remote": "--stream"},
    "verify": _LAYERS,
    "chat": _RUNNING,
    "serve": {
        **_RUNNING,
        **dict.fromkeys(("--metrics", "--slots", "--webui", "-np -1"), ""),
        "--sleep-idle-seconds VALUE": "--keep-alive VALUE",
    },
}
_TAKE_LISTS = ("--in-file", "--lora", "--lora-scaled")  # with commas between the files
_ONE_MACHINE = "Run `glmtool convert` with it, and then release the GGUF that it wrote."
_RUNNING_ADVICE = {
    "-hff --hf-file": "Name the file after the repository: owner/repo:NAME.gguf.",
    "-hft --hf-token": "Set HF_TOKEN.",
    "-mu --model-url": "Give a link to the Hub as MODEL, or download the file.",
    "--offline": "Set HF_HUB_OFFLINE=1.",
    "--chat-template --no-jinja": "Name a template's file with --chat-template-file.",
    "--reasoning-format": "Thoughts are always parsed. --format plain leaves them in the answer.",
    "--context-shift --keep": "A full context is an error. Give a larger -c.",
    "--grammar --grammar-file": "Constrain a reply with a JSON Schema, or with a tool.",
    "--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx "
    "--override-kv": ("Change the key in the file, with `glmtool edit --set`."),
    "-dev --device -mg --main-gpu": "Choose GPUs with CUDA_VISIBLE_DEVICES or --tensor-split.",
    "-fit --fit": "A model is placed to fit, unless -ngl, --n-cpu-moe or -ot says where.",
    "-cram --cache-ram": "Conversations stay in the context, and in --cache-dir.",
    "--log-file --log-disable": "The log goes to stderr, so redirect that.",
}
_ADVICE = {
    "convert": {
        "--bigendian": "Convert first, and then run gguf-convert-endian on the result.",
        "--print-supported-models": "docs/models.md lists them.",
        "--mtp": "The MTP layer stays in the model's own file, where `chat` and `serve` use it.",
        "--fuse-qkv --fuse-gate-up-exps": "Leave it out: llama.cpp runs the tensors unfused.",
        "--mistral-format --dspark --target-model-dir --ple-only --no-ple "
        "--disable-mistral-community-chat-template --sentence-transformers-dense-modules": (
            "It is for another family. Convert that with llama.cpp, then use `glmtool quantize`."
        ),
    },
    "quantize": {"--tensor-type-file": "Put the types in a --recipe, or repeat --tensor-type."},
    "imatrix": {
        "--output-format": "Matrices are written as GGUF, which llama-quantize reads too.",
        "--show-statistics": "`glmtool inspect --tensors` lists a matrix, and --json its coverage.",
        "--nextn -md --model-draft": "Leave it out: an MTP layer gets types that need no matrix.",
    },
    "release": {
        "--part --cluster": _ONE_MACHINE,
        "--as-adapter": "A release merges an adapter. `glmtool convert --as-adapter` does not.",
        "-o --outfile": "Give the folder after the source.",
    },
    "chat": _RUNNING_ADVICE,
    "serve": {
        **_RUNNING_ADVICE,
        "--models-dir": "Name the files: glmtool serve DIR/*.gguf.",
        "--api-key-file": "Set GLMTOOL_API_KEY.",
        "--embedding --embeddings --reranking --rerank": "It serves only models that write.",
        "--ssl-key-file --ssl-cert-file": "Put a reverse proxy before it.",
    },
}


def translated(verb: str, arguments: list[str], with_value: Collection[str]) -> Iterator[str]:
    """Yield the arguments in our own flags. `with_value` has those of ours that take a value."""
    meanings, rest = _MEANINGS.get(verb, {}), list(arguments)
    while rest and rest[0] != "--":
        flag = rest.pop(0)
        if flag.startswith("--") and "=" in flag:
            name, _, value = flag.partition("=")
            if name in with_value or any(key.startswith(f"{name} ") for key in meanings):
                flag, rest = name, [value, *rest]
        keys = (f"{flag} {rest[0]}", f"{flag} VALUE") if rest else ()
        if flag in meanings:
            yield from meanings[flag].split()
        elif key := next((key for key in keys if key in meanings), None):
            value = rest.pop(0)
            yield from (value if word == "VALUE" else word for word in meanings[key].split())
        elif flag == "--lora-scaled" and rest[1:] and re.fullmatch(r"-?[\d.]+", rest[1]):
            yield from (flag, f"{rest.pop(0)}:{rest.pop(0)}")  # its older form
        elif flag in _TAKE_LISTS and rest and not Path(rest[0].rsplit(":", 1)[0]).exists():
            yield from (word for value in rest.pop(0).split(",") for word in (flag, value))
        elif flag in with_value and rest:
            yield from (flag, rest.pop(0))
        else:
            _require_supported(verb, flag.partition("=")[0])
            yield flag
    yield from rest


def _require_supported(verb: str, flag: str) -> None:
    for flags, advice in _ADVICE.get(verb, {}).items():
        if flag in flags.split():
            raise OptionError(f"`glmtool {verb}` does not have {flag}.", advice)
