import pytest
from gguf import TokenType
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2

from glmtool.report import (
    DamagedError,
    GlmtoolError,
    InputError,
    NeedsOptionError,
    OptionError,
    Reporter,
    UnsupportedError,
)
from glmtool.storage.source import Folder
from glmtool.vocab import read_vocab
from glmtool.vocab.bpe import derive_merges
from glmtool.vocab.tiktoken_ranks import read_ranks
from tests.support import tiny_vocab
from tests.support.files import edit_json, write_json

UNKNOWN = {
    "type": "Sequence",
    "pretokenizers": [{"type": "Punctuation"}, {"type": "ByteLevel", "add_prefix_space": False}],
}


def read(folder, rows=tiny_vocab.ROWS, reporter=None, **options):
    return read_vocab(Folder(folder), rows, reporter or Reporter(), **options)


def test_the_kind_is_told_by_content_and_not_by_name(tmp_path):
    expected = read(tiny_vocab.write(tmp_path))
    (tmp_path / "tokenizer.json").rename(tmp_path / "tokenizer.model")
    assert read(tmp_path) == expected


def test_spare_rows_get_unused_tokens(tmp_path):
    vocab = read(tiny_vocab.write(tmp_path))
    used = len(tiny_vocab.PIECES) + len(tiny_vocab.SPECIAL)
    assert len(set(vocab.tokens)) == tiny_vocab.ROWS
    assert set(vocab.types[used:]) == {TokenType.UNUSED}
    assert vocab.control == tiny_vocab.IDS


def test_tokens_beyond_the_rows_are_named(tmp_path):
    with pytest.raises(NeedsOptionError, match=r"\d+ \(<\|observation\|>\)\."):
        read(tiny_vocab.write(tmp_path), rows=tiny_vocab.IDS["<|observation|>"])


def test_older_files_add_tokens_and_roles(tmp_path):
    tiny_vocab.write(tmp_path, ranks=True)
    (tmp_path / "tokenizer_config.json").unlink()
    write_json(tmp_path / "added_tokens.json", tiny_vocab.IDS)
    roles = {"eos_token": {"content": "<|user|>"}, "additional_special_tokens": ["<sop>"]}
    write_json(tmp_path / "special_tokens_map.json", roles)
    vocab = read(tmp_path)
    assert vocab.added == tiny_vocab.IDS
    assert vocab.control.keys() == {"<|user|>", "<sop>"}
    assert vocab.role_spellings == {"eos_token": "<|user|>"}


@pytest.mark.parametrize(
    "change", [{"pre_tokenizer": UNKNOWN}, {"normalizer": {"type": "Lowercase"}}]
)
def test_an_unknown_pre_tokenizer_must_be_named(tmp_path, change):
    edit_json(tiny_vocab.write(tmp_path) / "tokenizer.json", **change)
    with pytest.raises(NeedsOptionError, match=r"(Punctuation|Lowercase).*--pre-tokenizer"):
        read(tmp_path)
    assert read(tmp_path, pre_tokenizer="falcon").pre_tokenizer == "falcon"
    with pytest.raises(OptionError, match="'falcom'"):
        read(tmp_path, pre_tokenizer="falcom")


def test_ranks_that_are_not_glms_need_a_pre_tokenizer(tmp_path):
    (tiny_vocab.write(tmp_path, ranks=True) / "tokenizer_config.json").unlink()
    with pytest.raises(NeedsOptionError, match="--pre-tokenizer"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "error", "named"),
    [
        ("tokenizer.model", b"IQ== 0\nIg==\n", DamagedError, "Line 2"),
        ("tokenizer.model", b"IQ== 0\nIg== 0\n", DamagedError, "rank 0"),
        ("tokenizer.model", b"IQ== 0\nIQ== 1\n", InputError, "!"),
        ("tokenizer.model", b"\x00\x01\x02", DamagedError, "tokenizer.model"),
        ("tokenizer.model", b"version https://git-lfs.github.com/", InputError, "LFS"),
        ("tokenizer.json", b'{"model": ', InputError, "JSON"),
        ("tokenizer.json", b'{"model": 3}', InputError, "tokenizer.json"),
        ("tokenizer.json", b'{"model": {"type": "Unigram"}}', UnsupportedError, "BPE"),
        (
            "tokenizer_config.json",
            b'{"added_tokens_decoder": {"x": 1}}',
            InputError,
            "_config.json",
        ),
        ("vocab.json", b"{}", NeedsOptionError, "--tokenizer"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, file, content, error, named):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(error, match=named):
        read(tmp_path)


def test_a_tokenizer_that_drops_spaces_needs_the_users_word(tmp_path):
    added = tiny_vocab.tokenizer_json()["added_tokens"]
    added[0]["rstrip"] = True
    edit_json(tiny_vocab.write(tmp_path) / "tokenizer.json", added_tokens=added)
    with pytest.raises(NeedsOptionError, match="--pre-tokenizer glm4"):
        read(tmp_path)
    assert read(tmp_path, pre_tokenizer="glm4") == read(tmp_path, unrecognised="default")
    edit_json(
        tmp_path / "tokenizer_config.json", eos_token="<|user|>", pad_token=added[0]["content"]
    )
    assert read(tmp_path).pre_tokenizer == "glm4"


def test_sentencepiece_that_normalises_needs_the_users_word(tmp_path):
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.pieces.add(piece="a")
    (tmp_path / "tokenizer.model").write_bytes(
        model.SerializeToString()
    )  # it joins spaces by default
    with pytest.raises(NeedsOptionError, match="--pre-tokenizer default"):
        read(tmp_path)
    assert read(tmp_path, pre_tokenizer="default").tokens[0] == "a"


def test_a_role_outside_the_vocabulary_is_a_warning(tmp_path, reporter):
    edit_json(tiny_vocab.write(tmp_path) / "tokenizer_config.json", pad_token="<pad>")
    assert "pad_token" not in read(tmp_path, reporter=reporter).roles
    assert "'<pad>' as its pad_token" in reporter.warnings[0]


@given(st.text("YWJj= 01\n\r", max_size=40))
def test_any_ranks_give_merges_of_their_own_tokens_or_a_clear_error(text):
    try:
        draft = read_ranks(b"YQ== 7\nYWI= 8\nYg== 9\n" + text.encode(), "here")
    except GlmtoolError as error:
        assert "of here" in str(error)
    else:
        assert "a b" in draft.merges
        for left, right in map(str.split, draft.merges):
            assert {left, right, left + right} <= set(draft.tokens.values())


@given(st.lists(st.text("abĠ", max_size=6), unique=True, max_size=40))
def test_merges_are_every_split_into_two_tokens_in_order_of_rank(tokens):
    expected = [
        f"{a} {b}" for whole in tokens for a in tokens for b in tokens if a and b and a + b == whole
    ]
    assert derive_merges({token: rank for rank, token in enumerate(tokens)}) == expected
