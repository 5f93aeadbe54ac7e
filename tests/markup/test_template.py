import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from glmtool.markup.templates import sandbox
from glmtool.markup.templates.template import Template, TemplateError
from tests.support import real, tiny_vocab
from tests.support.cases import only_first

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ' 你好 <b> & "quotes"\n'},
    {"role": "assistant", "content": "<think>Hm.</think>\nHello"},
    {"role": "user", "content": "{{ 1 + 1 }} <|user|> /nothink"},
]
OWN = {
    "glm": tiny_vocab.TEMPLATE,
    "white space": "{% for m in messages %}\n    {% if m.role %}\n{{ m.role }}\n  {% endif %}\n"
    "{% endfor %}\n",
    "tojson": "{{ messages | tojson }}{{ messages[1] | tojson(indent=2, sort_keys=true) }}",
    "break": "{% for m in messages %}{% if loop.index > 2 %}{% break %}{% endif %}x{% endfor %}",
    "generation": "{% generation %}{% set a = 1 %}{{ messages[2].content }}{% endgeneration %}"
    "{{ a }}",
    "variables": "{{ eos_token }}|{{ bos_token }}|{{ tools is none }}|{{ documents is none }}",
    "date": "{{ strftime_now('%Y') }}",
}
REAL = sorted(str(path.relative_to(real.FOLDER)) for path in real.FOLDER.glob("*/*.jinja"))
GLM = Template(tiny_vocab.TEMPLATE, "the test", tiny_vocab.IDS)


@pytest.mark.parametrize(
    "name", only_first(len(OWN) + 1, [*OWN, *(REAL or ["glm-4-9b-chat/chat_template.jinja"])])
)
def test_the_text_is_transformers(name, tmp_path):
    source = OWN.get(name) or real.text(name)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tiny_vocab.write(tmp_path))
    template = Template(source, name, tiny_vocab.IDS, {"eos_token": "<|endoftext|>"})
    for add in (True, False):
        expected = tokenizer.apply_chat_template(
            MESSAGES, chat_template=source, tokenize=False, add_generation_prompt=add
        )
        assert template.text(MESSAGES, add_generation_prompt=add) == expected
        segments = template.segments(MESSAGES, add_generation_prompt=add)
        spelled = (s if isinstance(s, str) else tokenizer.decode(s) for s in segments)
        assert "".join(spelled) == expected


@given(st.lists(st.sampled_from([*tiny_vocab.SPECIAL, "<|", "user|>", "\U000f0000", " ", "a"])))
def test_a_message_never_becomes_a_control_token(parts):
    content = "".join(parts)
    *prefix, assistant = tiny_vocab.ids("[gMASK]", "<sop>", "<|user|>", "<|assistant|>")
    segments = GLM.segments([{"role": "user", "content": content}])
    assert segments == [*prefix, "\n" + content, assistant]


def test_overlapping_spellings_all_stay_text():
    template = Template(
        "{{ messages[0].content }}", "the test", {"[gMASK]sop": 1, "sop": 2, "§": 3}
    )
    assert template.segments([{"content": "[gMASK]sop§"}]) == ["[gMASK]sop§"]


@pytest.mark.parametrize(
    ("source", "cause", "kind"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate", "raised"),
        ("{{ raise_exception('over the limit') }}", "over the limit", "raised"),
        ("{{ nothing | tojson }}", "Undefined", "python-only"),
        ("a\n{% if %}", "line 2", "syntax"),
        ("{{ messages.__class__.__mro__ }}", "__class__", "python-only"),
        ("{{ messages.append(1) }}", "append", "python-only"),
        ("{% include 'other' %}", "loader", "raised"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion", "raised"),
        ("{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "32,000,000", "limit"),
        ("{{ 'x' * 2**40 }}", "memory", "limit"),
    ],
)
def test_a_failure_names_its_cause(source, cause, kind):
    with pytest.raises(TemplateError, match="the test") as caught:
        Template(source, "the test").text(MESSAGES)
    assert caught.value.kind == kind
    assert cause in caught.value.reason in caught.value.cause


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 9 ** (9 ** 9) }}",
    ],
)
def test_a_template_that_never_ends_is_ended_and_the_next_one_runs(source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "MAX_SECONDS", 0.2)
        with pytest.raises(TemplateError, match=r"0\.2 s") as caught:
            Template(source, "the test").text(MESSAGES)
    assert caught.value.kind == "limit"
    assert Template("{{ 1 + 1 }}", "the test").text([]) == "2"
