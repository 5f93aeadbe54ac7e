"""Write a stop set so that unmodified llama.cpp, which reads no list of ids, stops on all of it."""

from collections.abc import Iterable, Mapping, Sequence

from gguf import Keys

from ..report import Reporter
from ..storage.gguf.header import Metadata, Value, int32s
from ..storage.gguf.reader import Header
from ..vocab import Vocab
from .rules import StopToken

ALL_IDS_KEY = "tokenizer.ggml.eos_token_ids"
SLOT_KEYS = (Keys.Tokenizer.EOS_ID, Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)

# llama.cpp stops on these whatever the file says, so they can do without a slot.
KNOWN_SPELLINGS = frozenset(
    {
        *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<end_of_turn>"),
        *("<|eot_id|>", "<|eom_id|>", "<|return|>", "<|call|>"),
    }
)


def stop_metadata(
    stops: Sequence[StopToken], templates: Iterable[str], reporter: Reporter
) -> Metadata:
    """The three slots (eos, eot and eom), and the array of every id, which begins with them."""
    slotted = list(stops)
    # A template that writes eos_token would render differently if another token took that slot.
    pinned = stops[:1] if any("eos_token" in template for template in templates) else []
    for stop in reversed(stops):
        if len(slotted) > len(SLOT_KEYS) and stop.text in KNOWN_SPELLINGS and stop not in pinned:
            slotted.remove(stop)
    for stop in slotted[len(SLOT_KEYS) :]:
        reporter.warning(
            f"Unmodified llama.cpp will not stop on {stop.id} ({stop.text}), because a GGUF has "
            f"only {len(SLOT_KEYS)} keys for stop tokens. glmtool chat will."
        )
    ids = [stop.id for stop in slotted] + [stop.id for stop in stops if stop not in slotted]
    return {**dict(zip(SLOT_KEYS, ids, strict=False)), ALL_IDS_KEY: int32s(ids)}


def stop_changes(
    ids: Iterable[int], vocab: Vocab, templates: Iterable[str], reporter: Reporter
) -> Mapping[str, Value | None]:
    """The changes that make these a GGUF's stop tokens. None removes a slot that is not needed."""
    stops = [StopToken(token, vocab.tokens[token], ()) for token in dict.fromkeys(ids)]
    return {**dict.fromkeys(SLOT_KEYS[1:]), **stop_metadata(stops, templates, reporter)}


def stored_stops(header: Header, vocab: Vocab) -> list[int]:
    """The stop ids in a GGUF's metadata, slots first, without any outside the vocabulary."""
    slots = [token for key in SLOT_KEYS if (token := header.get(key, int)) is not None]
    stored = dict.fromkeys([*slots, *header.get_list(ALL_IDS_KEY, int)])
    return [token for token in stored if 0 <= token < len(vocab.tokens)]
