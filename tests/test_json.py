"""`to_json` gives a function's result as the command's --json does."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from glmtool.chat import Chat
from glmtool.cli.main import build_app
from glmtool.convert import convert
from glmtool.release import check, diff, edit, inspect, repair, verify
from glmtool.report import OptionError, to_json

from .support import published


def printed(verb, *arguments):
    result = CliRunner().invoke(build_app([verb]), [verb, *map(str, arguments), "--json"])
    return json.loads(result.stdout)


def test_a_result_is_what_its_command_prints(speaker):
    model = speaker.path
    faulty = published.copy(
        model, Path("faulty.gguf"), {published.EOM: None, published.ALL_IDS: None}
    )
    runs = [
        (convert(speaker.source, dry_run=True), ["convert", speaker.source, "--dry-run"]),
        (repair(faulty, dry_run=True), ["repair", faulty, "--dry-run"]),
        (edit(model, add_stops="a", dry_run=True), ["edit", model, "--eog", "a", "--dry-run"]),
        (inspect(model), ["inspect", model, "--tensors", "--metadata"]),
        (check(faulty), ["check", faulty]),
        (diff(model, faulty), ["diff", model, faulty]),
        (verify(model, behaviour=False), ["verify", model, "--no-behaviour"]),
    ]
    for result, command in runs:
        document = json.loads(to_json(result))
        assert document == printed(*command)
        assert document.get("dry_run", False) == ("--dry-run" in command)
        assert ("passed" in document) == (command[0] in ("check", "verify"))


def test_a_reply_has_the_fields_of_chats_json(speaker):
    with Chat(speaker.path) as chat:
        document = json.loads(to_json(chat.reply([{"role": "user", "content": "Hi"}])))
    assert list(document) == ["schema_version", "message", "finish_reason", "usage", "loops"]
    assert document["message"] == {"role": "assistant", "content": "Paris"}


def test_a_path_is_no_result():
    with pytest.raises(OptionError):
        to_json(Path("merged.gguf"))
