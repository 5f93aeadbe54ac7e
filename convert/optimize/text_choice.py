"""Choose the text that a model is calibrated on, and how much of it.

A search, GPTQ and pruning hold out four chunks, which are added where the experts need them. With
an imatrix that is given, a search alone needs only eight, for its trials.
"""

from dataclasses import replace

from ...measure.builtin_text import CALIBRATION_NAME, calibration_chunks
from ...measure.corpus import corpus_chunks, corpus_paths, require_every_file, takes_default_amount
from ...measure.text_coverage import default_chunks, routed_share, warn_if_too_short
from ...model.model_file import open_whole_model
from ...options.measure import CHUNK_TOKENS, CorpusOptions
from ...report import OptionError, Reporter, counted
from ...storage.gguf.header import stand_in
from ...system.resources import available_memory
from ..content import ModelContent
from ..request import ConversionRequest
from .gptq.rounding import outline_sweep
from .text import HELD_OUT_CHUNKS, CalibrationText, held_out_among, validation_among

_MOST_WEIGHTS_TO_WRITE = 40e9  # writing reads nearly all of them for each few tokens
_MEMORY_SHARE = 0.9  # of what is free, which may be a little less by the time of the sweep


def choose_calibration_text(
    content: ModelContent, request: ConversionRequest, reporter: Reporter
) -> CalibrationText:
    """Tokenise the files of --calibrate or the built-in text, in the amount that is wanted."""
    corpus = request.search.corpus or CorpusOptions(chunks=request.search.calibration_chunks)
    holds_out = request.measures or request.uses_gptq or request.prunes
    # Someone else's imatrix leaves only the probes and the trials in need of text.
    is_for_trials = bool(request.imatrix) and not (request.uses_gptq or request.prunes)
    if is_default := takes_default_amount(corpus):
        usual = default_chunks(content.metadata, spare=HELD_OUT_CHUNKS * holds_out)
        corpus = replace(corpus, chunks=2 * HELD_OUT_CHUNKS if is_for_trials else usual)
    text = _read(content, corpus, reporter, holds_out=holds_out)
    if holds_out and text.count < 2:
        raise OptionError(
            "--gptq, a search and pruning need 2 chunks of text or more, since they hold some out.",
            "Give more text, or raise --calibration-chunks.",
        )
    spare = held_out_among if request.makes_imatrix or request.prunes else validation_among
    require_every_file(corpus, "--calibration-chunks", lambda chunks: holds_out * spare(chunks))
    if is_default and request.uses_gptq:
        text = _within_memory(text, content, request, reporter)
    if not is_for_trials:
        share = routed_share(content.metadata)
        warn_if_too_short(text.dataset, text.count * CHUNK_TOKENS, share, reporter)
    return text


def _read(
    content: ModelContent, corpus: CorpusOptions, reporter: Reporter, *, holds_out: bool
) -> CalibrationText:
    names = [path.name for path in corpus_paths(corpus, reporter)]
    with stand_in(content.metadata, []) as path:
        file = open_whole_model(path)
        if names:
            chunks = corpus_chunks(file, corpus, reporter)
            return CalibrationText.of(
                ", ".join(names), chunks, holds_out=holds_out, is_mixed=len(names) > 1
            )
        chunks = calibration_chunks(file, wanted := corpus.chunks or 0)
    count = wanted if content.parameters <= _MOST_WEIGHTS_TO_WRITE else len(chunks)
    return CalibrationText.of(CALIBRATION_NAME, chunks, count, holds_out=holds_out, is_mixed=True)


def _within_memory(
    text: CalibrationText, content: ModelContent, request: ConversionRequest, reporter: Reporter
) -> CalibrationText:
    """Shorten a text until GPTQ fits. The steps are large, so that a second run agrees."""
    sweep, free = outline_sweep(content, text, request.devices), available_memory()
    count = text.count
    while count > 2 and sweep.memory(sweep.chunks_run(count)) > _MEMORY_SHARE * free:
        count = count * 2 // 3
    if count < text.count:
        reporter.notice(
            f"GPTQ has memory for {counted(count, 'chunk')} of text, and not {text.count:,}. "
            f"--calibration-chunks {count} gives the same file on any machine with that much."
        )
    return text.first(count)
