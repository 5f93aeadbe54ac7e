import pytest

from glmtool.cli import inputs
from glmtool.report import InputError
from tests.support.conversations import QUESTION
from tests.support.files import write_json

SCHEMA = {"type": "object", "properties": {"schema": {"type": "string"}}}
NAMED = {"name": "answer", "schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": NAMED}


@pytest.mark.parametrize(
    "document",
    [
        SCHEMA,
        NAMED,
        FORMAT,
        {"schema": SCHEMA},
        {"json_schema": NAMED},
        {"response_format": FORMAT},
    ],
)
def test_a_schema_is_found_inside_its_wrappers(tmp_path, document):
    write_json(path := tmp_path / "schema.json", document)
    assert inputs.read_schema(path) == SCHEMA


def test_the_unused_keys_of_a_request_are_named(tmp_path, reporter):
    request = {"model": "any", "messages": [QUESTION], "system": "Be brief.", "temperature": 0}
    write_json(path := tmp_path / "request.json", request)
    assert inputs.read_history(path, reporter)[0] == [QUESTION]
    assert reporter.warnings == [f"These keys of {path} are not used: 'system', 'temperature'."]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "string", "type": "integer"}', "'type' is given twice"),
        ('{"maximum": 1e999}', "too large"),
    ],
)
def test_json_that_would_lose_a_value_is_refused(tmp_path, text, cause):
    (path := tmp_path / "schema.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        inputs.read_schema(path)
