"""A natural mistake in Python works or gets a clear error, which names keywords and not flags."""

from pathlib import Path

import pytest

from glmtool.chat import Hardware, Sampling
from glmtool.convert import convert, split
from glmtool.options import wording
from glmtool.release import check, edit, release
from glmtool.report import GlmtoolError, OptionError
from glmtool.server import serve


@pytest.fixture(autouse=True)
def as_in_a_program(monkeypatch):
    monkeypatch.setattr(wording, "_keeps_flags", False)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: convert("x", outfile="a"), "Use `output`."),
        (lambda: convert("x", no_mtp=True), "Use `mtp=False`."),
        (lambda: convert("x", out_type="q8_0"), "Did you mean outtype?"),
        (lambda: convert("x", imatrix=True), "`imatrix` must be text or a path, and is True."),
        (lambda: convert("x", force="no"), "`force` must be True or False"),
        (lambda: convert("x", metadata={"a": 1}), "`metadata` must be"),
        (lambda: convert("x", mmproj=True, vocab_only=True), "`mmproj=True` and `vocab_only=True`"),
        (lambda: check(["a.gguf", "b.gguf"]), "`file` must be"),
        (lambda: edit("x", values={"a.b": 1}), '`output="OUT"`, or `in_place=True`'),
        (lambda: release("x", "out", upload=True), '`repository="OWNER/NAME"`'),
        (lambda: serve([], temperature=0), "Use `Sampling(temperature=…)`."),
        (lambda: serve([], cache_type_k="q8_0"), "Use `Hardware(cache_type_k=…)`."),
        (lambda: serve([], n_gpu_layers=0), "Use `gpu_layers`."),
        (lambda: serve([], n_ctx=1), "Use `context`."),
        (lambda: serve([], sampling={"seed": 1}), "`sampling` must be a Sampling"),
        (lambda: serve([], spec_type="draft"), '`spec_type="draft"` needs'),
        (lambda: Hardware(cache_type_k="q9"), "`cache_type_k` must be one of f32"),
        (lambda: Sampling(temperature="0"), "temperature must be a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_in_pythons_words(call, expected):
    with pytest.raises(OptionError) as caught:
        call()
    assert expected in str(caught.value)
    assert "--" not in str(caught.value)


def test_a_remedy_and_a_warning_from_deep_inside_name_the_keyword(tiny, reporter):
    Path("mine.gguf").write_text("mine")
    with pytest.raises(GlmtoolError) as caught:
        convert(tiny.source, "mine.gguf")
    assert "`force=True`" in caught.value.remedy
    convert(tiny.source, "mine.gguf", dry_run=True, reporter=reporter)
    assert str(caught.value) in reporter.warnings


def test_commands_names_and_a_users_text_stay_as_they_are():
    text = "Run `glmtool convert --force` on a--force, --force.gguf or 'it --force is', or --deep."
    assert convert.wording.reworded(text) == text
    assert convert.wording.reworded("The model's --force, llama.cpp's").count("force=True") == 1


def test_a_size_may_be_written_as_a_float(tiny):
    size = tiny.path.stat().st_size
    assert len(split(tiny.path, split_max_size=float(size // 2), dry_run=True)) > 1


def test_the_command_still_names_flags(glmtool):
    assert "-ctk must be one of" in glmtool("chat", "x.gguf", "-ctk", "q9").stderr
