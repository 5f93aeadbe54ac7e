"""A small SentencePiece model of our own."""

import io

import sentencepiece

from .judges import TEXTS

PIECES = 400


def write_sentencepiece(folder, add_dummy_prefix=True):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXTS[:2], TEXTS[3], TEXTS[5]]),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=add_dummy_prefix,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder
