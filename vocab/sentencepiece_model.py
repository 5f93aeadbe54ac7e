"""SentencePiece's tokenizer.model."""

from collections.abc import Sequence
from typing import Any

from gguf import TokenType

from ..report import DamagedError, UnsupportedError
from .draft import VocabDraft
from .vocab import SENTENCEPIECE


def read_sentencepiece(data: bytes, where: str, appended: Sequence[str]) -> VocabDraft:
    """Read a SentencePiece BPE model, with `appended` as control tokens after its pieces."""
    model = _parse(data, where)
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    if trainer.model_type != trainer.BPE or not trainer.byte_fallback:
        raise UnsupportedError(
            f"{where} is not a SentencePiece BPE model with byte fallback, which is the kind "
            "that llama.cpp tokenizes correctly for these architectures."
        )
    pieces = dict(enumerate(model.pieces))
    roles = {"bos_token": trainer.bos_id, "eos_token": trainer.eos_id, "unk_token": trainer.unk_id}
    roles = {role: token for role, token in roles.items() if token in pieces}
    controls = dict(enumerate(appended, len(pieces)))
    # A tokenizer that appends tokens in its own code also writes its own prefix, not the BOS.
    begins_with_bos = "bos_token" in roles and not appended
    return VocabDraft(
        model=SENTENCEPIECE,
        normalises=bool(normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces),
        tokens={token: piece.piece for token, piece in pieces.items()} | controls,
        types={token: TokenType(piece.type) for token, piece in pieces.items()}
        | dict.fromkeys(controls, TokenType.CONTROL),
        scores={token: piece.score for token, piece in pieces.items()},
        roles=roles,
        first_token=pieces[trainer.bos_id].piece if begins_with_bos else None,
        add_space_prefix=normalizer.add_dummy_prefix,
    )


def _parse(data: bytes, where: str) -> Any:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()  # pyright: ignore[reportAttributeAccessIssue]
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    if not model.pieces or not model.HasField("trainer_spec"):
        raise DamagedError(
            f"{where} is not a tokenizer.json, tiktoken ranks or a whole SentencePiece model.",
            "Download it again.",
        )
    return model
