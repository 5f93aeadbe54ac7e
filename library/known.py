"""The current GLMs, which have short names such as glm-4.7-flash. known.toml is the table."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from ..report import NotFoundError

_OF_A_CHECKPOINT = ("*config.json", "*.safetensors", "*.bin")
_OF_OLLAMAS = re.compile(
    r"[a-z][\w.-]*:(latest|[\d.x]+[bm]\b.*)"
    r"|(llama|llava|qwen|gemma|mistral|phi|deepseek|gpt-oss|granite|glm4|codegeex|codellama"
    r"|starcoder|nomic-embed|mxbai-embed|all-minilm|bge-)[a-z\d.-]*(:\S+)?"
)


@cache
def known_models() -> dict[str, dict[str, Any]]:
    """Return each row of the table, by its short name."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def is_short_name(name: str) -> bool:
    """True for a short name, unless a file or a checkpoint's folder here has that name."""
    if not spelled_out(name):
        return False
    path = Path(name.partition(":")[0])
    return not (path.is_file() or any(any(path.glob(each)) for each in _OF_A_CHECKPOINT))


def spelled_out(name: str) -> str | None:
    """Replace a short name with its repository, keeping a revision and a type. None for others."""
    short = re.split("[@:]", name)[0]
    row = known_models().get(short.casefold())
    return row["repository"] + name.removeprefix(short).removesuffix(":latest") if row else None


def require_no_name_of_ollamas(name: str) -> None:
    """Say what to use for a name that means nothing here, if it looks like one of Ollama's."""
    if _OF_OLLAMAS.fullmatch(name):
        raise NotFoundError(
            f"{name} is not in the library, and glmtool cannot pull from Ollama's registry.",
            "Name a repository of GGUFs on Hugging Face, as in `glmtool pull OWNER/REPO:Q4_K_M`. "
            "`glmtool fit` lists the GLMs that have short names.",
        )
