"""No verb mixes two versions of an input, or writes over one."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from glmtool.convert import convert, merge, quantize, split
from glmtool.measure.sample_text import TEXT
from glmtool.release import edit, imatrix, release, repair, verify
from glmtool.report import ChangedError, OptionError, Reporter
from tests.support import importance, judges, tiny_vocab

SHORT = {"context": 64, "chunks": 2}
NAME = {"general.name": "New"}


class Meddler(Reporter):
    """Acts once the plan is made and the work has begun."""

    def __init__(self, act):
        self.acts = [act]

    @contextmanager
    def progress(self, label, total):
        while self.acts:
            self.acts.pop()()
        yield lambda amount: None


def in_place(path):
    with path.open("r+b") as stream:
        stream.seek(-8, os.SEEK_END)
        stream.write(b"\0\0\x80\x3f" * 2)


def by_rename(path):
    in_place(copy := Path(shutil.copy2(path, "second-save")))
    copy.replace(path)


def keeping_its_time(path):
    before = path.stat()
    in_place(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def inputs(tiny):
    """A checkpoint, its GGUF whole and in two shards, and one of each small input."""
    shutil.copytree(tiny.source, "source")
    shutil.copy(tiny.path, "m.gguf")
    split("m.gguf", "s.gguf", split_max_tensors=15)
    shapes = {name: tensor.data.shape for name, tensor in judges.tensors("m.gguf").items()}
    importance.write_gguf(Path("i.gguf"), importance.random_sums(shapes))
    texts = {"t.txt": TEXT, "r.toml": "[outputs.q8_0]", "k.json": "{}"}
    for name, text in {**texts, "c.jinja": tiny_vocab.TEMPLATE}.items():
        Path(name).write_text(text)


FIRST, SECOND = "s-00001-of-00002.gguf", "s-00002-of-00002.gguf"
WRITERS = {
    "convert": lambda out, **more: convert("source", out, **more),
    "convert, resuming": lambda out, **more: convert("source", out, resume=True, **more),
    "convert with files": lambda out, **more: convert(
        "source", out, recipe="r.toml", metadata="k.json", chat_template="c.jinja", **more
    ),
    "quantize": lambda out, **more: quantize(
        "m.gguf", out, outtype="q4_0", imatrix="i.gguf", **more
    ),
    "split": lambda out, **more: split("m.gguf", out, split_max_tensors=15, **more),
    "merge": lambda out, **more: merge(FIRST, out, **more),
    "edit": lambda out, **more: edit("m.gguf", out, values=NAME, chat_template="c.jinja", **more),
    "repair": lambda out, **more: repair("m.gguf", out, **more),
    "imatrix": lambda out, **more: imatrix("m.gguf", out, text="t.txt", **SHORT, **more),
    "imatrix, merging": lambda out, **more: imatrix(None, out, merge=["i.gguf"], **more),
    "verify": lambda out, **more: verify("m.gguf", save_logits=out, text="t.txt", **SHORT, **more),
}


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("change", [in_place, by_rename, keeping_its_time])
@pytest.mark.parametrize(
    ("verb", "changed"),
    [
        ("convert", "source/model.safetensors"),
        ("convert, resuming", "source/tokenizer.json"),
        ("quantize", "m.gguf"),
        ("quantize", "i.gguf"),
        ("split", "m.gguf"),
        ("merge", SECOND),
        ("edit", "m.gguf"),
        ("imatrix", "m.gguf"),
    ],
)
def test_an_input_that_changes_meanwhile_fails_the_run(inputs, verb, changed, change):
    with pytest.raises(ChangedError, match=changed) as caught:
        WRITERS[verb]("out/new.gguf", reporter=Meddler(lambda: change(Path(changed))))
    assert caught.value.code == "changed"
    assert not list(Path().glob("out/*.gguf*"))


def test_a_checkpoint_that_is_deleted_meanwhile_still_converts_whole(inputs):
    convert("source", "right.gguf")
    convert("source", "new.gguf", reporter=Meddler(lambda: shutil.rmtree("source")))
    assert Path("new.gguf").read_bytes() == Path("right.gguf").read_bytes()


def same_path(file):
    return f"absent/../{file}"


def symbolic_link(file):
    Path("link.gguf").symlink_to(file)
    return "link.gguf"


def hard_link(file):
    Path("link.gguf").hardlink_to(file)
    return "link.gguf"


@pytest.mark.parametrize("name", [same_path, symbolic_link, hard_link])
@pytest.mark.parametrize(
    ("verb", "file"),
    [
        ("convert", "source/model.safetensors"),
        ("convert, resuming", "source/config.json"),
        *(("convert with files", file) for file in ("r.toml", "k.json", "c.jinja")),
        ("quantize", "m.gguf"),
        ("quantize", "i.gguf"),
        ("merge", SECOND),
        ("edit", "c.jinja"),
        ("repair", "m.gguf"),
        ("imatrix", "t.txt"),
        ("imatrix, merging", "i.gguf"),
        ("verify", "m.gguf"),
    ],
)
def test_no_output_is_an_input_under_any_name(inputs, verb, file, name):
    output = name(file)
    before = everything()
    with pytest.raises(OptionError):
        WRITERS[verb](output, force=True)
    assert everything() == before


@pytest.mark.parametrize(
    "write",
    [
        lambda: quantize(
            Path("m.gguf").rename(".o.resume"), "o.gguf", outtype="q8_0", resume=True, force=True
        ),
        lambda: imatrix(
            "m.gguf", "o.gguf", text=Path("t.txt").rename(".o.gguf.resume"), force=True
        ),
        lambda: release("source", ".", text=Path("t.txt").rename("README.md"), force=True),
    ],
)
def test_an_input_with_the_name_of_one_of_our_own_files_is_kept(inputs, write):
    before = sorted(everything().values())
    with pytest.raises(OptionError):
        write()
    assert sorted(everything().values()) == before


def test_more_shards_than_the_usual_limit_on_open_files(inputs):
    shards = split("m.gguf", "many.gguf", split_max_tensors=1)
    limits = (len(shards) - 5, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    program = (
        "import resource, sys; from glmtool.convert import merge;"
        f"resource.setrlimit(resource.RLIMIT_NOFILE, {limits}); merge(sys.argv[1], 'whole.gguf')"
    )
    subprocess.run([sys.executable, "-c", program, shards[0]], check=True)
    assert Path("whole.gguf").read_bytes() == Path("m.gguf").read_bytes()
