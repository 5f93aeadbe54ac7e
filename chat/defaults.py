"""The sampling settings, stop tokens and reply format that chat takes from the GGUF."""

from gguf import Keys

from ..eog.review import chat_stops
from ..markup.derive import choose_format
from ..markup.formats.syntax import Format
from ..markup.templates.template import Template
from ..native.model import Model
from ..options.sampling import Sampling, with_defaults
from ..report import GlmtoolError, Reporter
from ..storage.gguf.reader import Header
from ..vocab import Vocab

_SAMPLING_KEYS = {
    "temperature": (Keys.General.SAMPLING_TEMP, float),
    "top_k": (Keys.General.SAMPLING_TOP_K, int),
    "top_p": (Keys.General.SAMPLING_TOP_P, float),
    "min_p": (Keys.General.SAMPLING_MIN_P, float),
    "repeat_penalty": (Keys.General.SAMPLING_PENALTY_REPEAT, float),
    "repeat_last_n": (Keys.General.SAMPLING_PENALTY_LAST_N, int),
}


def model_sampling(header: Header, reporter: Reporter) -> Sampling:
    """Read the sampling settings that a GGUF recommends. A bad one gets a warning."""
    sampling = Sampling()
    for name, (key, kind) in _SAMPLING_KEYS.items():
        try:
            sampling = with_defaults(Sampling(**{name: header.get(key, kind)}), sampling)
        except GlmtoolError as error:
            reporter.warning(f"The model's {key} is ignored: {error}")
    return sampling


def stop_ids(
    header: Header, vocab: Vocab, template: Template | None, model: Model, reporter: Reporter
) -> set[int]:
    """Return the ids that end a reply, with a notice if the file leaves some of them out."""
    known, missing = chat_stops(header, vocab, template, model.ends_generation)
    if missing:
        reporter.notice(
            f"Also stopping on {', '.join(map(vocab.label, missing))}, "
            "which the file does not list as ending a turn."
        )
    return known.union(missing)


def reply_format(
    vocab: Vocab, template: Template | None, stop_ids: set[int], reporter: Reporter
) -> Format:
    """Choose the reply format, with a warning if it does not cover the template's markup."""
    format, parses_back = choose_format(template, vocab.added, [vocab.tokens[t] for t in stop_ids])
    if not parses_back:
        reporter.warning(
            "The chat template writes markup that no reply format describes, "
            "so some of it may show in replies."
        )
    return format
