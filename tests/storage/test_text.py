"""However a text file was saved, it means the same. Only text for the model keeps its line ends."""

import json
from functools import partial
from pathlib import Path

import pytest

from glmtool.convert import convert
from glmtool.convert.recipe import read_recipe
from glmtool.convert.targets import Methods
from glmtool.markup.templates.files import read_template_file
from glmtool.measure.datasets import read_dataset
from glmtool.report import InputError
from glmtool.storage.text import decode_text
from tests.support import tiny_vocab
from tests.support.chatting import contents

SAVED_AS = pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-32", "\r")],
)
MIXED = "one\r\ntwo\rthree\n你"
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_decoding_drops_the_mark_and_keeps_the_line_ends(encoding):
    assert decode_text(f"\ufeff{MIXED}".encode(encoding), "here") == MIXED


@pytest.mark.parametrize(
    "data", ["café".encode("latin-1"), "Hi".encode("utf-16-le"), b".\0./a\0b\0", b"\xff\xfea"]
)
def test_anything_else_is_refused_by_name(data):
    with pytest.raises(InputError, match=r"a\.txt"):
        decode_text(data, "a.txt")


def dataset(path):
    return read_dataset(path, may_be_prose=True)


@SAVED_AS
@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        (
            "recipe.toml",
            "version = 1\n[outputs.q8_0]\npure = true\n",
            partial(read_recipe, methods=Methods()),
        ),
        ("template.jinja", "{% for m in messages %}\n{{ m }}\n{% endfor %}\n", read_template_file),
        ("prose.txt", "One line.\n\nAnother.\n", dataset),
        ("chats.jsonl", 2 * (json.dumps({"messages": TURNS}) + "\n"), dataset),
    ],
    ids=["recipe", "template", "prose", "conversations"],
)
def test_a_file_is_read_as_a_clean_one_is(name, text, read, encoding, newline):
    Path(name).write_text(text)
    expected = read(Path(name))
    Path(name).write_text(text, encoding, newline=newline)
    assert read(Path(name)) == expected


@SAVED_AS
def test_a_checkpoint_converts_as_a_clean_one_does(checkpoint, encoding, newline):
    (card := checkpoint / "README.md").write_text("---\nlicense: mit\ntags:\n- a\n---\n")
    (keys := Path("keys.json")).write_text('{\n"general.name": "a"\n}\n')
    for file in checkpoint.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_bytes()), indent=1))
    expected = convert(checkpoint, "clean.gguf", metadata=keys).written[0].read_bytes()
    assert "\n" in tiny_vocab.TEMPLATE
    for file in (card, keys, *checkpoint.glob("*.json"), checkpoint / "chat_template.jinja"):
        file.write_text(file.read_text(), encoding, newline=newline)
    assert convert(checkpoint, "other.gguf", metadata=keys).written[0].read_bytes() == expected


def test_text_for_the_model_keeps_its_line_ends_but_the_last(glmtool, speaker):
    Path("a.txt").write_text(MIXED + "\r\n", "utf-16", newline="")
    flags = ["--save", "saved.json", "-f", "a.txt", "-f", "-"]
    glmtool("chat", speaker.path, *flags, stdin="four\r\nfive\r\n")
    assert contents("saved.json")[0] == f"a.txt:\n{MIXED}\n\nfour\r\nfive"


def test_piped_messages_may_have_any_line_ends(glmtool, speaker):
    lines = "\r".join(map(json.dumps, [*TURNS, TURNS[0]]))
    glmtool("chat", speaker.path, "--messages", "-", "--save", "saved.json", stdin=lines)
    assert contents("saved.json") == ["Hi", "Hello", "Hi", "Paris"]
