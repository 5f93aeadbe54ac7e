"""The model that files are compared with: a GGUF that runs when it is needed, or saved logits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from gguf import Keys

from ...measure.corpus import LONGEST_PREFIX, text_chunks
from ...measure.logits import SavedLogits, read_logits, save_logits
from ...measure.runner import open_tokenizer, running
from ...model.model_file import ModelFile
from ...options.measure import TextOptions
from ...options.running import DeviceOptions
from ...report import MismatchError, Reporter
from ...storage.disk.ownership import Inputs
from .cases import CASES_KEY
from .notes import BaselineNotes, read_notes
from .replies import CaseReply, chatting, reply_to_cases
from .text import FIRST_CHUNKS, EvaluationText


@dataclass
class Baseline:
    """A baseline's text, its replies, and its logits for as many chunks as were needed so far."""

    name: str
    text: EvaluationText
    vocab_size: int
    vocabulary_key: str | None
    count: int
    """How many of the text's chunks every file is measured on."""
    replies: tuple[CaseReply, ...] = ()
    run: Callable[[np.ndarray], SavedLogits] | None = None
    """Computes the logits of more chunks."""
    parts: list[SavedLogits] = field(default_factory=list)

    def require_comparable(self, model: ModelFile) -> None:
        """Refuse a model that has another vocabulary, or that was calibrated on the text."""
        if not model.vocab.tokens:
            is_imatrix = model.header.get(Keys.General.TYPE, str) == "imatrix"
            what = "is an importance matrix" if is_imatrix else "has no vocabulary"
            raise MismatchError(f"{model} {what}, so it is not a model that can be measured.")
        is_same = self.vocabulary_key in (None, self.text.vocabulary_key(model))
        if not is_same or len(model.vocab.tokens) != self.vocab_size:
            raise MismatchError(
                f"{self.name} has another vocabulary than {model}, so it cannot be its baseline."
            )
        self.text.require_unseen_by(model)

    def logits(self) -> list[tuple[SavedLogits, int]]:
        """Return where each chunk's logits are. The model may run, so no other should be loaded."""
        if self.run and (done := sum(len(part.chunks) for part in self.parts)) < self.count:
            self.parts.append(self.run(self.text.chunks[done : self.count]))
        return [(part, n) for part in self.parts for n in range(len(part.chunks))][: self.count]


def _first_count(text: EvaluationText, passage: TextOptions) -> int:
    """A text or a number of chunks that the user chose is run whole."""
    is_ours = text.domains and passage.chunks is None
    return min(len(text.chunks), FIRST_CHUNKS) if is_ours else len(text.chunks)


@dataclass(frozen=True)
class BaselineModel:
    """A GGUF that serves as the baseline. It runs alone, so that only one model is in memory."""

    model: ModelFile
    text: EvaluationText
    devices: DeviceOptions
    reporter: Reporter

    def unmeasured(self, name: str) -> Baseline:
        """Return a baseline with no logits, which can only say what is comparable with it."""
        model, text = self.model, self.text
        return Baseline(name, text, len(model.vocab.tokens), text.vocabulary_key(model), count=0)

    def on_demand(self, passage: TextOptions, scratch: Callable[[], Path]) -> Baseline:
        """Return a baseline that has run nothing yet. `scratch` gives a new path for its logits."""
        return replace(
            self.unmeasured(str(self.model)),
            count=_first_count(self.text, passage),
            run=lambda chunks: self._save(chunks, scratch(), True, self.model.local_files),
        )

    def exact(self, replies: tuple[CaseReply, ...]) -> tuple[CaseReply, ...]:
        """Return the replies that it gave as a file under test, unless experts were preferred."""
        return self.reply() if replies and self.devices.hardware.prefer_cached_experts else replies

    def reply(self) -> tuple[CaseReply, ...]:
        """Have it reply to the cases, with no expert preferred."""
        if self.model.template is None:
            return ()
        hardware = replace(self.devices.hardware, prefer_cached_experts=False)
        with chatting(self.model, replace(self.devices, hardware=hardware), self.reporter) as chat:
            return reply_to_cases(chat, self.reporter)

    def keep(
        self, replies: tuple[CaseReply, ...], path: Path, force: bool, inputs: Inputs
    ) -> SavedLogits:
        """Save the logits of the whole text with the replies, so that it never has to run again."""
        text = self.text
        notes = BaselineNotes(
            version=1,
            text=text.name and text.name.encode(errors="replace").decode(),
            domains=text.domains,
            vocabulary=text.vocabulary_key(self.model),
            cases=CASES_KEY,
            replies=replies,
        )
        return self._save(text.chunks, path, force, inputs, notes.model_dump_json().encode())

    def _save(
        self, chunks: np.ndarray, path: Path, force: bool, inputs: Inputs, notes: bytes = b""
    ) -> SavedLogits:
        reporter = self.reporter
        with running(self.model, self.devices, chunks.shape[1], reporter) as runner:
            return save_logits(
                runner, chunks, path, force=force, inputs=inputs, reporter=reporter, notes=notes
            )


def saved_baseline(path: Path, model: ModelFile, passage: TextOptions) -> Baseline:
    """Open saved logits as the baseline of a model. The options may only agree with their text."""
    notes = read_notes(saved := read_logits(path))
    count, size = saved.chunks.shape
    if passage.context not in (None, size) or passage.chunks not in (None, count):
        raise MismatchError(
            f"{path} holds {count:,} chunks of {size:,} tokens.", "Leave out -c and --chunks."
        )
    if passage.text:
        given = text_chunks(model, TextOptions(text=passage.text, context=size, chunks=count))
        if not np.array_equal(given[:, LONGEST_PREFIX:], saved.chunks[:, LONGEST_PREFIX:]):
            raise MismatchError(f"{path} was not made from {passage.text}.", "Leave out --text.")
    with open_tokenizer(model) as (loaded, _):
        # llama-perplexity saves the tokens that it replaced.
        if not saved.notes and loaded.added_bos is not None:
            saved.chunks[:, 0] = loaded.added_bos
    name = passage.text.name if passage.text else notes.text
    text = EvaluationText(saved.chunks, notes.domains, name)
    replies = notes.replies if notes.cases == CASES_KEY else ()
    first = _first_count(text, passage)
    return Baseline(
        str(path), text, saved.vocab_size, notes.vocabulary, first, replies, None, [saved]
    )
