"""Tell whether llama.cpp would apply all of a LoRA adapter to a model."""

import re
from collections.abc import Iterable

from gguf import Keys

from ..report import MismatchError, UnsupportedError, excerpt, some_of
from .model_file import EMBEDDING, ModelFile

MERGE_INSTEAD = "Merge it into its base instead: `glmtool convert ADAPTER`, without --as-adapter."
FACTORS = (".lora_a", ".lora_b")
# llama.cpp multiplies by these tensors without looking for an adapter, and says nothing.
_LATENT = r"attn_(q|q_a|q_b|kv_a_mqa|kv_b|k_b|v_b)|indexer[._].*|output"
_IGNORED = {
    "deepseek2": _LATENT,
    "glm-dsa": _LATENT,
    "glm5-next": rf"{_LATENT}|attn_(k|v|output)|(ssm|hc)_.*",
}


def require_applied(
    adapter: object, architecture: str, names: Iterable[str], is_tied: bool
) -> None:
    """Refuse an adapter of any tensor that llama.cpp would not apply it to.

    `names` are the adapted tensors'. A tied embedding is also the head, so no shape suits it.
    """
    pattern = rf"(blk\.\d+\.)?({_IGNORED.get(architecture, '(?!)')})\.weight"
    found = (n for n in names if re.fullmatch(pattern, n) or (is_tied and n == EMBEDDING))
    if kinds := list(dict.fromkeys(re.sub(r"^blk\.\d+\.|\.weight$", "", name) for name in found)):
        raise UnsupportedError(
            f"{adapter} adapts {some_of(kinds, 10)}, where llama.cpp cannot apply an adapter "
            f"to {architecture}.",
            MERGE_INSTEAD,
        )


def require_adapter_of(model: ModelFile, adapter: ModelFile) -> None:
    """Refuse a GGUF that is not a LoRA adapter which llama.cpp can apply to this model."""
    if adapter.header.get(Keys.Adapter.TYPE, str) != "lora":
        raise MismatchError(f"{adapter} is no LoRA adapter.", "`convert --as-adapter` makes one.")
    if adapter.architecture != model.architecture:
        raise MismatchError(
            f"{adapter} is for {excerpt(adapter.architecture)}, "
            f"and {model} is {excerpt(model.architecture)}."
        )
    names = (name.rpartition(".")[0] for name in adapter.tensors)
    require_applied(adapter, model.architecture, names, "output.weight" not in model.tensors)
