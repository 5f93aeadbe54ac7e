"""A dataset in any common shape gives the tokens of the `messages` form, or of the plain text."""

import json
from pathlib import Path

import pytest

from glmtool.measure.corpus import corpus_chunks
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.options.measure import CorpusOptions
from glmtool.release import imatrix
from glmtool.report import (
    InputError,
    OptionError,
)

LINES = [line for line in TEXT.replace("\r", "").split("\n") if line][:8]
PAIRS = list(zip(LINES[::2], LINES[1::2], strict=True))


def turns(question, answer, roles=("user", "assistant"), keys=("role", "content")):
    return [
        dict(zip(keys, turn, strict=True)) for turn in zip(roles, (question, answer), strict=True)
    ]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_array(rows):
    return json.dumps(rows, indent=2)


@pytest.fixture
def tokens(tiny):
    def read(content, option="text", name="input.txt"):
        Path(name).write_text(content)
        options = CorpusOptions(context=32, **{option: [name] if option == "text" else Path(name)})
        return corpus_chunks(open_whole_model(tiny.path), options).tolist()

    return read


SHAPES = {
    "a bare list": turns,
    "upper case": lambda *pair: {"messages": turns(*pair, ("USER", "Assistant"))},
    "ShareGPT": lambda *pair: {
        "id": 7,
        "conversations": turns(*pair, ("human", "gpt"), ("from", "value")),
    },
    "Alpaca": lambda question, answer: {
        "instruction": question,
        "input": "",
        "output": answer,
        "text": "ignored, as it only repeats them",
    },
    "prompt and completion": lambda question, answer: {"prompt": question, "completion": answer},
}


@pytest.mark.parametrize("option", ["text", "messages"])
@pytest.mark.parametrize("save", [as_lines, as_array])
@pytest.mark.parametrize("shape", SHAPES)
def test_conversations(tokens, shape, save, option):
    expected = tokens(as_lines({"messages": turns(*pair)} for pair in PAIRS), "messages")
    assert tokens(save([SHAPES[shape](*pair) for pair in PAIRS]), option) == expected


def test_empty_rows_are_skipped(tokens):
    rows = [{"messages": turns(*pair)} for pair in PAIRS]
    empty = [{"messages": []}, {"conversations": []}, [], {}]
    assert tokens(as_lines([*empty, *rows, *empty])) == tokens(as_lines(rows))


def test_alpacas_input_system_and_history(tokens):
    row = {"system": "Be brief.", "history": PAIRS[:1], "instruction": "Sum up:"}
    messages = [{"role": "system", "content": "Be brief."}, *turns(*PAIRS[0])]
    messages += turns(f"Sum up:\n{LINES[2]}", LINES[3])
    row |= {"input": LINES[2], "output": LINES[3]}
    assert tokens(as_lines([row])) == tokens(as_lines([messages]))


@pytest.mark.parametrize("option", ["text", "messages"])
@pytest.mark.parametrize(
    "content",
    [
        as_lines({"text": line} for line in LINES),
        as_lines({"Text": line + "\n", "id": 1} for line in LINES),
        as_array([{"text": line} for line in LINES]),
        as_array(LINES),
        as_lines([{"text": "\n".join(LINES)}]),
    ],
    ids=range(5),
)
def test_rows_of_text(tokens, content, option):
    assert tokens(content, option) == tokens("\n".join(LINES))


@pytest.mark.parametrize("opening", ["[1] A note.", "{{Infobox}}", '"Quoted," she said.'])
def test_prose_that_only_begins_like_json(tokens, opening):
    text = f"{opening}\n{TEXT}".replace("\r", "")
    assert tokens(text) == tokens(as_lines([{"text": text}]))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('{"text": "a"}\n{"question": "b"}', "Line 2 of input.txt.*question"),
        ('{"text": "a"}\n{"text": "b', "Line 2 of input.txt"),
        ('[{"text": "a"},\n{"text": "b"}', "input.txt"),
        ('[{"text": "a"}, 7]', "Item 2 of input.txt.*7"),
        ('{"conversations": [{"from": "narrator", "value": "a"}]}', "narrator"),
        ('{"instruction": "a", "output": "b", "history": 3}', "history"),
    ],
)
def test_json_of_another_shape_is_refused_and_never_read_as_prose(tokens, content, named):
    with pytest.raises(InputError, match=named):
        tokens(content)


def test_a_gguf_does_not_get_the_legacy_formats_name(tiny):
    with pytest.raises(OptionError, match=r"model\.gguf"):
        imatrix(tiny.path, "model.dat", text="unread.txt")
