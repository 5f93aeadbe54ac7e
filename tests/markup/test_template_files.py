import json

import pytest
from transformers import PreTrainedTokenizerFast

from glmtool.markup.templates.files import read_template_file
from glmtool.report import InputError
from tests.support import tiny_vocab

JINJA = '{{ messages[0]["content"] }}\n你好'
NAMED = {"tool_use": "{{ tools }}", "default": JINJA}


@pytest.mark.parametrize("templates", [JINJA, NAMED], ids=["one", "named"])
def test_the_template_in_a_config_that_transformers_saved(tmp_path, templates):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tiny_vocab.write(tmp_path))
    tokenizer.chat_template = templates
    tokenizer.save_pretrained(tmp_path / "saved", save_jinja_files=False)
    assert read_template_file(tmp_path / "saved/tokenizer_config.json") == JINJA


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("stored", [JINJA, NAMED, [{"name": "only", "template": JINJA}]])
def test_json_is_known_by_its_content(tmp_path, stored, encoding):
    path = tmp_path / "renamed.jinja"
    path.write_text(json.dumps({"chat_template": stored}, indent=1), encoding, newline="\r\n")
    assert read_template_file(path) == JINJA


@pytest.mark.parametrize("source", [JINJA, '{"role": {{ messages[0].role | tojson }} }'])
def test_jinja_is_read_as_it_is(tmp_path, source):
    (path := tmp_path / "a.jinja").write_text(source)
    assert read_template_file(path) == source


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"eos_token": "</s>"}', "chat_template"),
        ('"{{ messages }}\\n"', "chat_template"),
        ("[]", "chat_template"),
        ('{"chat_template": "{{ messages', "JSON"),
        ('{"chat_template": 1}', "chat_template"),
        ('{"chat_template": " "}', "given.json"),
        ('{"chat_template": {"rag": "a", "tool_use": "b"}}', "rag, tool_use"),
    ],
)
def test_other_json_is_refused(tmp_path, text, named):
    (path := tmp_path / "given.json").write_text(text)
    with pytest.raises(InputError, match=named) as raised:
        read_template_file(path)
    assert str(path) in raised.value.cause
