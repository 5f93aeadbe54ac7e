"""Write a stop set so that unmodified llama.cpp, which reads no list of ids, stops on all of it."""

from collections.abc import Iterable, Sequence

from gguf import Keys

from ..report import Reporter
from ..storage.gguf.header import Metadata, int32s
from ..storage.gguf.reader import Header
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
    """The keys eos, eot and eom, and the array of every id, which begins with those three."""
    slotted = list(stops)
    # A template that writes eos_token would render differently if that slot changed hands.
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


def stored_stop_ids(header: Header) -> list[int]:
    """Those in the three keys first."""
    slots = [token for key in SLOT_KEYS if (token := header.get(key, int)) is not None]
    return list(dict.fromkeys([*slots, *header.get_list(ALL_IDS_KEY, int)]))
