import pytest

from glmtool.convert import convert
from glmtool.eog.slots import KNOWN_SPELLINGS
from glmtool.report import (
    NeedsOptionError,
)
from tests.support import judges, tiny_vocab
from tests.support.files import edit_json

END, USER, OBSERVATION = tiny_vocab.ids("<|endoftext|>", "<|user|>", "<|observation|>")


def converted(checkpoint, extra_stops, reporter):
    edit_json(checkpoint / "config.json", eos_token_id=extra_stops)
    path = convert(checkpoint, vocab_only=True, reporter=reporter).files[0].path
    stored = judges.metadata(path)
    slots = [stored[f"tokenizer.ggml.{slot}_token_id"] for slot in ("eos", "eot", "eom")]
    return slots, stored["tokenizer.ggml.eos_token_ids"], judges.stop_set(path)


def test_three_ids_take_the_three_slots(checkpoint, reporter):
    slots, listed, stopped_on = converted(checkpoint, None, reporter)
    assert slots == listed == [END, USER, OBSERVATION]
    assert stopped_on == set(listed)


def test_a_spelling_that_llama_cpp_knows_gives_up_its_slot(checkpoint, reporter):
    slots, listed, stopped_on = converted(checkpoint, [5], reporter)
    assert listed == [*slots, END]
    assert stopped_on == {END, USER, OBSERVATION, 5}
    assert not reporter.warnings


def test_eos_keeps_its_slot_if_the_template_writes_it(checkpoint, reporter):
    (checkpoint / "chat_template.jinja").write_text("{{ eos_token }}")
    slots, listed, stopped_on = converted(checkpoint, [5], reporter)
    assert slots[0] == END
    assert set(listed) - stopped_on == {5}
    assert "will not stop on 5 (" in reporter.warnings[0]


def test_exactly_the_ids_that_llama_cpp_misses_are_warned_of(checkpoint, reporter):
    _, listed, stopped_on = converted(checkpoint, [65, 66, 67], reporter)
    assert set(listed) - stopped_on == {66, 67}
    assert [warning.split(",")[0] for warning in reporter.warnings] == [
        "Unmodified llama.cpp will not stop on 66 (B)",
        "Unmodified llama.cpp will not stop on 67 (C)",
    ]


def test_llama_cpp_does_know_each_spelling(checkpoint, reporter):
    added = dict(enumerate(sorted(KNOWN_SPELLINGS - {"<|endoftext|>"}), 310))
    entries = {token: tiny_vocab.added_token(text) for token, text in added.items()}
    edit_json(checkpoint / "tokenizer_config.json", added_tokens_decoder=entries)
    _, listed, stopped_on = converted(checkpoint, [5, *added], reporter)
    assert stopped_on == set(listed) == {END, USER, OBSERVATION, 5, *added}


def test_a_model_that_could_never_stop_is_refused(checkpoint):
    edit_json(checkpoint / "tokenizer.json", added_tokens=[])
    (checkpoint / "tokenizer_config.json").unlink()
    with pytest.raises(NeedsOptionError, match=r"--eog\.$"):
        convert(checkpoint)


@pytest.mark.parametrize("template", ["{% if %}", "{{ raise_exception('No') }}"])
def test_an_unknown_end_of_turn_must_be_given(checkpoint, tmp_path, template, reporter):
    (checkpoint / "chat_template.jinja").write_text(template)
    with pytest.raises(NeedsOptionError, match=r"--eog.*--chat-template"):
        convert(checkpoint)
    (tmp_path / "t.jinja").write_text(tiny_vocab.TEMPLATE)
    for given in ({"eog": ["<|user|>"]}, {"chat_template": tmp_path / "t.jinja"}):
        path = convert(checkpoint, force=True, reporter=reporter, **given).files[0].path
        assert judges.metadata(path)["tokenizer.ggml.eos_token_ids"] == [END, USER, OBSERVATION]
    assert not reporter.warnings
