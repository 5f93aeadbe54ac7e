"""Compare llama.cpp's logits with those of transformers, which the `verify` extra installs."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType

from ...convert.pruning import Pruning, read_pruning
from ...convert.read.checkpoint.checkpoint import Checkpoint
from ...model.model_file import ModelFile
from ...report import OptionError, SetupError, UnsupportedError
from ...storage.gguf.types import tensor_type
from ...storage.source import Folder
from .outcome import StepResult, inconclusive, judged
from .rows import allowed_error

NAME = "transformers"
# Activations are rounded too, to the weights' own type.
_FLOAT_ERRORS = {
    GGMLQuantizationType.F32: 0.002,
    GGMLQuantizationType.F16: 0.02,
    GGMLQuantizationType.BF16: 0.08,
}
_TELLING = 0.2  # a wrong rope base or gating function gives about twice this


def require_transformers(checkpoint: Checkpoint | None) -> None:
    """Refuse --logits unless there is a whole checkpoint, torch and transformers."""
    if checkpoint is None or checkpoint.adapter:
        raise OptionError("--logits needs a whole checkpoint.", "Name it with --source.")
    if not (find_spec("torch") and find_spec("transformers")):
        raise SetupError(
            "--logits needs the verify extra.", 'Run pip install ".[verify]" in the clone.'
        )


def compare_logits(
    model: ModelFile, checkpoint: Checkpoint, tokens: Sequence[int], logits: np.ndarray
) -> StepResult:
    """Judge llama.cpp's logits for these tokens by those that transformers computes."""
    expected = _logits(checkpoint, tokens, read_pruning(model.metadata))
    if expected.shape != logits.shape:
        return judged(NAME, False, f"The source has {expected.shape[1]:,} logits a token.")
    # Shifting a whole row does not change its softmax, and quantising causes large shifts.
    expected, logits = (rows - rows.mean(axis=1, keepdims=True) for rows in (expected, logits))
    error = float(np.sqrt(np.mean((logits - expected) ** 2)) / expected.std())
    kinds = {tensor_type(tensor.info.type) for tensor in model.tensors.values()}
    allowed = max(_FLOAT_ERRORS.get(k) or min(0.08 + 2 * allowed_error(k), 0.9) for k in kinds)
    detail = (
        f"Over {len(tokens)} tokens, the RMS error is {error:.2g} of the logits' spread, where "
        f"{allowed:.2g} is allowed."
    )
    if error <= allowed and allowed > _TELLING:
        return inconclusive(NAME, f"{detail} That is too loose to show a wrong setting.")
    return judged(NAME, error <= allowed, detail)


def _logits(checkpoint: Checkpoint, tokens: Sequence[int], pruning: Pruning | None) -> np.ndarray:
    torch, transformers = import_module("torch"), import_module("transformers")
    transformers.logging.disable_progress_bar()
    source = checkpoint.model
    place: dict[str, Any] = {"trust_remote_code": False}
    place |= {} if isinstance(source, Folder) else {"revision": source.commit}
    try:
        config = transformers.AutoConfig.from_pretrained(source.location, **place)
        is_composite = config.get_text_config() is not config
        loader = "AutoModelForImageTextToText" if is_composite else "AutoModelForCausalLM"
        model = getattr(transformers, loader).from_pretrained(
            source.location, dtype=torch.float32, **place
        )
    except Exception as error:  # transformers' refusals have no common base class
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise UnsupportedError(f"transformers cannot load {source.location}: {cause}.") from error
    if pruning:
        _remove_experts(model, pruning)
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].float().numpy()


def _remove_experts(model: Any, pruning: Pruning) -> None:
    """Slice transformers' routers and stacks of experts as the file's were."""
    for index, layer in enumerate(model.get_decoder().layers):
        for module in layer.modules() if index in pruning.kept else ():
            if getattr(module, "num_experts", None) == pruning.original_experts:
                module.num_experts = pruning.experts
                for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                    tensor.data = tensor.data[list(pruning.kept[index])]
