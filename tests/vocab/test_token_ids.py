"""llama.cpp, given our file, must split text as the source's own tokenizer does."""

import base64
import json

import pytest
import sentencepiece
import tiktoken
from tokenizers import Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as split

from glmtool.convert import convert
from glmtool.report import (
    Reporter,
)
from glmtool.storage.source import Folder
from glmtool.vocab import read_vocab
from tests.support import judges, real, synthetic, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import edit_json, write_json
from tests.support.judges import TEXTS
from tests.support.tiny_sentencepiece import write_sentencepiece


def vocab_gguf(folder, rows=tiny_vocab.ROWS, **options):
    if not (folder / "config.json").exists():
        write_json(folder / "config.json", synthetic.SMALL | {"vocab_size": rows})
    return convert(folder, folder / "vocab.gguf", vocab_only=True, **options).files[0].path


def ids_from_json(folder, texts, add_special_tokens=False):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]


def ids_from_ranks(folder, texts):
    lines = map(bytes.split, (folder / "tokenizer.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    encoding = tiktoken.Encoding(
        "glm", pat_str=tiny_vocab.PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    return list(map(encoding.encode, texts))


def ids_from_sentencepiece(folder, texts):
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(texts)


def test_merges_from_the_real_ranks_are_0414s(tmp_path):
    vocab = read_vocab(Folder(real.glm4_ranks(tmp_path)), 151552, Reporter())
    published = real.document("GLM-4-9B-0414/tokenizer.json")["model"]
    assert len(vocab.merges) == 318_088
    assert vocab.merges == [" ".join(pair) for pair in published["merges"]]
    assert vocab.tokens[:151329] == sorted(published["vocab"], key=published["vocab"].get)
    assert (vocab.pre_tokenizer, vocab.glm_prefix) == ("glm4", [151331, 151333])


@pytest.mark.exhaustive
def test_real_ranks(tmp_path):
    path = vocab_gguf(real.glm4_ranks(tmp_path), 151552)
    assert judges.token_ids(path, TEXTS) == ids_from_ranks(tmp_path, TEXTS)


@pytest.mark.parametrize(
    ("model", "rows"),
    sampled([("GLM-4-9B-0414", 151552), ("GLM-5", 154880)], lambda model, _: model == "GLM-5"),
)
def test_real_tokenizer_json(tmp_path, model, rows):
    path = vocab_gguf(real.copy(tmp_path, f"{model}/tokenizer.json"), rows)
    texts = [*TEXTS, "[gMASK]<sop><|user|>\n<think>hi</think>/nothink"]
    assert judges.token_ids(path, texts, special=True) == ids_from_json(tmp_path, texts)


def test_real_sentencepiece_with_chatglms_added_tokens(tmp_path):
    files = ("config.json", "tokenizer.model", "tokenizer_config.json")
    path = vocab_gguf(real.copy(tmp_path, *(f"chatglm3-6b/{file}" for file in files)))
    assert judges.token_ids(path, TEXTS, add_bos=True) == ids_from_sentencepiece(tmp_path, TEXTS)
    markers = "[MASK][gMASK][sMASK]sopeop<|system|><|user|><|assistant|><|observation|>"
    assert judges.token_ids(path, [markers], special=True) == [list(range(64789, 64798))]
    assert judges.stop_set(path) == {2, 64795, 64797}


def test_ranks(tmp_path):
    path = vocab_gguf(tiny_vocab.write(tmp_path, ranks=True))
    assert judges.token_ids(path, TEXTS) == ids_from_ranks(tmp_path, TEXTS)


@pytest.mark.parametrize("form", [list, " ".join], ids=["pairs", "strings"])
def test_each_form_of_merges(tmp_path, form):
    texts = [*TEXTS, "Hellos Parisian"]  # whole words need no merges
    expected = ids_from_json(tiny_vocab.write(tmp_path), texts)
    model = tiny_vocab.tokenizer_json()["model"]
    model["merges"] = list(map(form, model["merges"]))
    edit_json(tmp_path / "tokenizer.json", model=model)
    assert judges.token_ids(vocab_gguf(tmp_path), texts) == expected


def test_absent_merges_are_derived_from_the_order_of_the_tokens(tmp_path):
    expected = ids_from_ranks(tiny_vocab.write(tmp_path, ranks=True), TEXTS)
    document = tiny_vocab.tokenizer_json()
    del document["model"]["merges"]
    write_json(tmp_path / "tokenizer.json", document)
    assert judges.token_ids(vocab_gguf(tmp_path), TEXTS) == expected


def test_a_merge_with_a_space_in_it_changes_no_ids(tmp_path):
    document = tiny_vocab.tokenizer_json()
    document["added_tokens"] = []
    new = ["H ", "H e", " ", " e"]
    document["model"]["vocab"] |= {text: n for n, text in enumerate(new, len(tiny_vocab.PIECES))}
    document["model"]["merges"][:0] = [["H ", "e"], [" ", "e"]]
    write_json(tmp_path / "tokenizer.json", document)
    write_json(tmp_path / "generation_config.json", {"eos_token_id": 0})
    path, texts = vocab_gguf(tmp_path, pre_tokenizer="glm4"), ["H e Hellos"]
    assert judges.token_ids(path, texts) == ids_from_json(tmp_path, texts)
    assert all(merge.count(" ") == 1 for merge in judges.metadata(path)["tokenizer.ggml.merges"])


def test_each_token_that_a_fine_tune_added_is_one_id(tmp_path):
    tokenizer = Tokenizer.from_file(str(tiny_vocab.write(tmp_path) / "tokenizer.json"))
    tokenizer.add_tokens(["量子 力学", "<think>"])
    tokenizer.add_special_tokens(["<|tool|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = ["量子 力学", "<think>", "<|tool|>", "Hello<think>量子 力学 there"]
    found = judges.token_ids(vocab_gguf(tmp_path), texts, special=True)
    assert found == ids_from_json(tmp_path, texts)
    assert list(map(len, found)) == [1, 1, 1, 4]


BYTES = split.ByteLevel(add_prefix_space=False, use_regex=False)
WORDS = split.ByteLevel(add_prefix_space=False)


@pytest.mark.parametrize(
    ("name", "steps", "whole_words_first"),
    [
        ("llama-bpe", [split.Split(Regex(tiny_vocab.PATTERN), "isolated"), BYTES], True),
        ("dbrx", [split.Split(Regex(tiny_vocab.PATTERN), "removed", invert=True), BYTES], False),
        (
            "qwen2",
            [split.Split(Regex(tiny_vocab.PATTERN.replace("{1,3}", "")), "isolated"), BYTES],
            False,
        ),
        ("smollm", [split.Digits(individual_digits=True), WORDS], False),
        ("gpt-2", [WORDS], False),
    ],
)
def test_pre_tokenizers_are_known_by_their_structure(tmp_path, name, steps, whole_words_first):
    document = tiny_vocab.tokenizer_json() | {"added_tokens": []}
    document["model"]["ignore_merges"] = whole_words_first
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.pre_tokenizer = split.Sequence(steps)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>"})
    path, texts = vocab_gguf(tmp_path), [*TEXTS, "0123 123123"]
    assert judges.metadata(path)["tokenizer.ggml.pre"] == name
    assert judges.token_ids(path, texts, add_bos=True) == ids_from_json(tmp_path, texts, True)


@pytest.mark.parametrize("add_dummy_prefix", [True, False])
def test_sentencepiece(tmp_path, add_dummy_prefix):
    write_sentencepiece(tmp_path, add_dummy_prefix)
    # As Llama 2 has it: a tokenizer.json that is a copy of the model, with one token more.
    added = [{"id": 400, **tiny_vocab.added_token("<|im_end|>")}]
    write_json(tmp_path / "tokenizer.json", {"model": {"type": "BPE"}, "added_tokens": added})
    path = vocab_gguf(tmp_path, 416)
    expected = [[1, *ids] for ids in ids_from_sentencepiece(tmp_path, TEXTS)]
    assert judges.token_ids(path, TEXTS, add_bos=True) == expected
    assert judges.token_ids(path, ["<|im_end|>"], special=True) == [[400]]
