"""What the user docs show is promised: the Python names, the flags, and the JSON fields."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import get_args, get_origin

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from glmtool.cli.llama_flags import translated
from glmtool.cli.main import build_app
from glmtool.measure.sample_text import TEXT
from glmtool.options import wording
from glmtool.report import ErrorCode
from tests.support import published
from tests.support.real import ROOT
from tests.test_layout import SOURCES

PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def test_the_python_reference_is_current(monkeypatch):
    monkeypatch.setattr(wording, "_keeps_flags", False)
    script = runpy.run_path(str(ROOT / "scripts/lib/python_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run scripts/write-docs"


def test_each_name_on_the_python_page_is_in_the_reference():
    prose = re.sub(r"(?ms)^```.*?^```", "", PAGES["python"])
    names = set(re.findall(r"`(\w+)[`=]", prose)) - {"with", "glmtool"}
    assert len(names) > 30 and names <= set(re.findall(r"\w+", PAGES["python-reference"]))


def test_each_error_code_is_in_the_literal_type():
    sources = "".join(path.read_text() for path in SOURCES)
    codes = re.findall(r'^    code(?:: ErrorCode)? = "([\w-]+)"$', sources, re.MULTILINE)
    assert set(codes) == set(get_args(ErrorCode))


def test_each_flag_in_a_documented_command_exists():
    commands, lines = get_command(build_app()).commands, 0
    for page, text in PAGES.items():
        text = re.sub(r"\\\n", "", text)
        for verb, rest in re.findall(
            r"glmtool ([a-z]+) ([^`|#\n]*)(?!.*\nerror:)(?=[`|#\n])", text
        ):
            if verb in commands and page != "commands":
                options = [
                    each for each in commands[verb].params if each.param_type_name == "option"
                ]
                known = {
                    "--help",
                    *(name for o in options for name in (*o.opts, *o.secondary_opts)),
                }
                words = translated(verb, re.sub(r"[][]", "", rest).split(), ())
                assert set(filter(re.compile(r"--?[a-z][\w-]*").fullmatch, words)) <= known, page
                lines += 1
    assert lines > 50


@pytest.fixture(scope="module")
def json_page():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/lib/json_reference.py")))


def test_the_json_reference_is_current(json_page):
    is_current = json_page.PAGE.read_text(encoding="utf-8") == json_page.reference()
    assert is_current, "docs/json.md is stale. Run scripts/write-docs."


def assert_has_its_fields(value, kind, page):
    """Each object in a JSON value has the fields that the page lists for it, and no others."""
    if isinstance(value, dict) and page.is_record(kind):
        fields = page.fields_of(kind)
        assert set(value) - {"schema_version"} == set(fields), kind
        for name, each in fields.items():
            assert_has_its_fields(value[name], each, page)
    elif isinstance(value, list) and get_origin(kind) in (list, tuple):
        for item in value:
            assert_has_its_fields(item, get_args(kind)[0], page)
    elif get_origin(kind) is UnionType:
        assert_has_its_fields(value, get_args(kind)[0], page)


def test_each_documented_json_field_is_printed(speaker, json_page):
    model, source, short = speaker.path, speaker.source, ["-c", 64, "--chunks", 2]
    changes = {published.EOM: None, published.ALL_IDS: None}
    faulty = published.copy(model, Path("faulty.gguf"), changes)
    Path("text.txt").write_text(TEXT)
    calibrated = ["--calibrate", "text.txt", "--calibration-chunks", 2]
    runs = [
        ["convert", source, "-o", "q4.gguf", "--target-bpw", 6, *calibrated],
        ["split", model, "--split-max-tensors", 8, "-o", "part.gguf"],
        ["imatrix", model, "-f", "text.txt", *short],
        ["inspect", model, "--tensors", "--metadata"],
        ["check", faulty],
        ["repair", faulty, "-o", "repaired.gguf"],
        ["edit", model, "--set", "general.name=New", "--dry-run"],
        ["diff", model, faulty],
        ["verify", "q4.gguf", "--baseline", model, *short],
        [
            "release",
            source,
            "out",
            "--outtype",
            "q5_1",
            "--against",
            "q4.gguf",
            *calibrated,
            *short,
        ],
        ["list"],
        ["fit", model],
    ]
    kinds = {name.partition(" and ")[0]: kind for name, kind in json_page.DOCUMENTS.items()}
    CliRunner().invoke(build_app(["pull"]), ["pull", str(source)])
    for verb, *arguments in runs:
        result = CliRunner().invoke(build_app([verb]), [verb, *map(str, arguments), "--json"])
        assert json.loads(result.stdout)["schema_version"] == 1, result.stderr
        assert_has_its_fields(json.loads(result.stdout), kinds[verb], json_page)
    for path in (Path("out/manifest.json"), next(Path("cache").rglob("measurements.json"))):
        assert_has_its_fields(json.loads(path.read_text()), kinds[path.name], json_page)
