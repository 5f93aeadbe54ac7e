"""What the user docs show is promised: the Python names, the flags, and the JSON fields."""

import json
import re
import runpy
from pathlib import Path
from typing import get_args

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


def rows(text):
    """Each row of a page's tables, as its first cell and the rest."""
    return re.findall(r"^\| (.*?) \|(.*)", text, re.MULTILINE)


def words_in_code(text):
    return set(re.findall(r"`([a-z][a-z\d_]*)`", text))


def section(page, heading):
    return PAGES[page].partition(f"## {heading}\n")[2].partition("\n## ")[0]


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


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_each_documented_json_field_is_printed(speaker):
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
        ["inspect", "--get", "general.name", model],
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
        ["chat", source, "-p", "Hello"],
        ["list"],
    ]
    printed = {}
    for verb, *arguments in runs:
        result = CliRunner().invoke(build_app([verb]), [verb, *map(str, arguments), "--json"])
        assert json.loads(result.stdout)["schema_version"] == 1, result.stderr
        printed[verb] = printed.get(verb, set()) | keys_in(json.loads(result.stdout))
    printed["manifest"] = keys_in(json.loads(Path("out/manifest.json").read_text()))

    table = rows(section("pipelines", "JSON"))[1:]
    documented = {re.findall(r"\w+", first)[0]: words_in_code(rest) for first, rest in table}
    convert = section("convert", "JSON")
    documented["convert"] = words_in_code(convert) | set(re.findall(r'"(\w+)":', convert))
    documented["manifest"] = words_in_code(str(rows(section("release", "The manifest"))))
    documented["chat"] = {"message", "finish_reason", "usage"}
    values = {"copied", "ggml", "quantize", "ok", "outdated", "damaged"}
    missing = {verb: names - printed[verb] - values for verb, names in documented.items()}
    assert not any(missing.values()), missing
