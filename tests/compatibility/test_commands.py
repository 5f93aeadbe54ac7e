"""A script written against a release finds the same flags and JSON fields."""

import json
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

from glmtool.cli.main import build_app
from glmtool.measure.sample_text import TEXT
from tests.support import published

VALUES = {bool: "no value", int: "a whole number", float: "a number"}
# Their keys come from the model or the machine.
FREE_FORM = ("metadata", "tensor_types", "unused_experts", "features", "gpus", "driver", "problem")


def flags(verb, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        count = "several" if argument.nargs == -1 else "one"
        yield (
            f"{verb} argument {position}",
            f"{count}, {'required' * argument.required}".strip(", "),
        )
    for option in (each for each in command.params if each not in arguments):
        value = VALUES.get(option.type_descriptor.annotation, "text")
        for name in (*option.opts, *option.secondary_opts):
            yield f"{verb} {name}", value
            if option.multiple:
                yield f"{verb} {name} repeats", True
            if option.envvar:
                yield f"{verb} {name} variable", option.envvar
            if option.default not in (None, False, "", ()):
                yield f"{verb} {name} default", str(option.default)


def json_fields(name, value):
    if isinstance(value, list):
        yield name, "list"
        for item in value:
            yield from json_fields(f"{name}[]", item)
    elif isinstance(value, dict):
        yield name, "object"
        for key, item in value.items():
            if key in FREE_FORM:
                yield f"{name}.{key}", "free-form"
            else:
                yield from json_fields(f"{name}.{key}", item)
    elif value is not None:
        yield name, value if name.endswith("schema_version") else type(value).__name__


def json_keys(name, value):
    """A field that is null here must be there too."""
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{name}.{key}", "null"
        yield from () if key in FREE_FORM else json_keys(f"{name}.{key}", item)
    for item in value if isinstance(value, list) else ():
        yield from json_keys(f"{name}[]", item)


def test_released_flags_keep_their_meaning(keeps):
    commands = get_command(build_app()).commands.items()
    keeps("flags", {key: kind for verb, command in commands for key, kind in flags(verb, command)})


def test_released_json_keeps_its_fields(keeps, speaker):
    model, source, short = speaker.path, speaker.source, ["-c", 64, "--chunks", 2]
    changes = {published.EOM: None, published.ALL_IDS: None}
    faulty = published.copy(model, Path("faulty.gguf"), changes)
    Path("text.txt").write_text(TEXT)
    calibrated = ["--calibrate", "text.txt", "--calibration-chunks", 1]
    runs = {
        "convert": [source, "-o", "new.gguf"],
        "quantize": [model, "--outtype", "q4_k_m", "-o", "q4.gguf"],
        "split": [model, "--split-max-tensors", 8, "-o", "part.gguf"],
        "merge": ["part-00001-of-00002.gguf", "-o", "whole.gguf"],
        "imatrix": [model, "-f", "text.txt", *short],
        "inspect": [model, "--tensors", "--metadata"],
        "inspect --get": ["general.name", model],
        "check": [faulty],
        "repair": [faulty, "-o", "repaired.gguf"],
        "edit": [model, "--set", "general.name=New", "--dry-run"],
        "diff": [model, faulty],
        "verify": ["q4.gguf", "--baseline", model, *short],
        "release": [source, "out", "--outtype", "q5_1", *calibrated, *short],
        "chat": [model, "-p", "Hello"],
        "doctor": [],
    }
    documents = {}
    for verb, arguments in runs.items():
        line = [*verb.split(), *map(str, arguments), "--json"]
        result = CliRunner().invoke(build_app(line[:1]), line)
        assert result.exit_code in (0, 1) and result.stdout, result.stderr
        documents[verb] = json.loads(result.stdout)
    documents["manifest"] = json.loads(Path("out/manifest.json").read_text())
    surface = {}
    for verb, document in documents.items():
        surface |= dict(json_keys(verb, document)) | dict(json_fields(verb, document))
    keeps("json", surface)
