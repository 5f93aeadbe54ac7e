"""A small GLM vocabulary and template of our own, so that the suite runs in a bare clone."""

import base64

from .files import write_json

PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = (
    "[gMASK]<sop>{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_WORDS = ["Hello", " there", " the", " world", "Paris", "你", "好", "    ", "\n\n", "123", "def"]

# Every prefix of a word is a token, so each is one merge away from a shorter one.
PIECES = [bytes([byte]) for byte in range(256)]
PIECES += dict.fromkeys(
    data[:end] for data in map(str.encode, _WORDS) for end in range(2, len(data) + 1)
)
SPECIAL = [
    *("<|endoftext|>", "[gMASK]", "<sop>"),
    *("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"),
]
IDS = {name: token for token, name in enumerate(SPECIAL, len(PIECES))}
STOPS = {IDS["<|endoftext|>"], IDS["<|user|>"], IDS["<|observation|>"]}
ROWS = 320
_HIDDEN = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
_STAND_INS = {byte: code for code, byte in enumerate(_HIDDEN, 256)}


def ids(*pieces):
    """Each piece is a special token, or the text or bytes of one ordinary token."""
    as_bytes = (p if isinstance(p, bytes) or p in IDS else p.encode() for p in pieces)
    return [IDS[piece] if piece in IDS else PIECES.index(piece) for piece in as_bytes]


def spell(data):
    return data.decode("latin-1").translate(_STAND_INS)


def added_token(content, special=True):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"content": content, "special": special, **flags}


def tokenizer_json():
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    split = {"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated"}
    steps = [{**split, "invert": False}, {**byte_level, "use_regex": False}]
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, **added_token(name)} for name, token in IDS.items()],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": None,
        "decoder": {**byte_level, "use_regex": True},
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {spell(piece): token for token, piece in enumerate(PIECES)},
            "merges": [[spell(piece[:-1]), spell(piece[-1:])] for piece in PIECES[256:]],
        },
    }


def write(folder, *, ranks=False, template=TEMPLATE):
    config = {"eos_token": "<|endoftext|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    config["added_tokens_decoder"] = {token: added_token(name) for name, token in IDS.items()}
    write_json(folder / "tokenizer_config.json", config)
    if ranks:
        lines = (base64.b64encode(piece) + b" %d\n" % rank for rank, piece in enumerate(PIECES))
        (folder / "tokenizer.model").write_bytes(b"".join(lines))
    else:
        write_json(folder / "tokenizer.json", tokenizer_json())
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder
