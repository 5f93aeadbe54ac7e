"""What saved logits hold beside the logits: their text's domains, and the baseline's replies."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from ...measure.logits import SavedLogits
from ...report import DamagedError, UnsupportedError
from .replies import CaseReply


class BaselineNotes(BaseModel, frozen=True):
    """llama-perplexity's files, and our older ones, have the defaults."""

    version: Literal[1]
    text: str | None = None
    domains: tuple[str, ...] = ()
    vocabulary: str | None = None
    cases: str | None = None
    replies: tuple[CaseReply, ...] = ()


class _Version(BaseModel):
    version: int


def read_notes(saved: SavedLogits) -> BaselineNotes:
    """Return the notes that follow some saved logits."""
    if not saved.notes:
        return BaselineNotes(version=1)
    damaged = DamagedError(f"The end of {saved.file} is damaged.", "Save the logits again.")
    try:
        if _Version.model_validate_json(saved.notes).version > 1:
            raise UnsupportedError(f"A newer glmtool saved {saved.file}.", "Upgrade this one.")
        notes = BaselineNotes.model_validate_json(saved.notes)
    except ValidationError:
        raise damaged from None
    if len(notes.domains) not in (0, len(saved.chunks)):
        raise damaged
    return notes
