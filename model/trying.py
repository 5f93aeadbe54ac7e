"""Find out whether llama.cpp runs a model or a projector, and name the file if it does not."""

from ..native import trial
from ..report import LlamaError
from .model_file import ModelFile
from .stand_in import trial_path


def require_runnable(model: ModelFile) -> None:
    """Refuse a model, or an MTP layer alone, that llama.cpp would not load and run."""
    model.require_loadable()
    with trial_path(model) as path:
        refused = trial.refusal(path, vocab_only=False, as_mtp=model.is_mtp_alone)
    if refused:
        raise LlamaError(f"llama.cpp cannot load {model}: {refused.cause}.")


def projector_memory(projector: ModelFile, max_rows: int | None) -> int:
    """Return the bytes of a projector's weights and buffers, or refuse one that does not load."""
    with trial_path(projector) as path:
        tried = trial.try_projector(path, max_rows)
    if tried.refusal:
        raise LlamaError(f"llama.cpp cannot load the projector {projector}: {tried.refusal}.")
    return tried.memory
