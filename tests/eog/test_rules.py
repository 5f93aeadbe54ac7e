import pytest
from gguf import TokenType

from glmtool.eog import find_stop_tokens
from glmtool.markup.templates.template import Template
from glmtool.report import (
    InputError,
    Reporter,
)
from glmtool.vocab import Vocab
from tests.support import real, tiny_vocab

GLM = " ".join(tiny_vocab.SPECIAL)
CHATML = "<|im_start|> <|im_end|>"
HARMONY = "<|start|> <|message|> <|channel|> <|end|> <|return|> <|call|>"


def stops(control="", template=None, eos=None, reporter=None, **configs):
    tokens = ["a", "b", "c", *control.split()]
    types = [TokenType.NORMAL] * 3 + [TokenType.CONTROL] * (len(tokens) - 3)
    roles = {"eos_token": tokens.index(eos)} if eos else {}
    vocab = Vocab(model="gpt2", tokens=tokens, types=types, roles=roles)
    template = template and Template(template, "the test", vocab.control, vocab.role_spellings)
    configs = {f"model/{name}.json": values for name, values in configs.items()}
    found = find_stop_tokens(vocab, template, configs, reporter or Reporter())
    return {stop.text: stop.reasons for stop in found}


def test_the_set_is_the_union_with_every_reason():
    assert stops(
        GLM,
        tiny_vocab.TEMPLATE,
        eos="<|endoftext|>",
        config={"eos_token_id": 3, "text_config": {"eos_token_id": [0]}},
        generation_config={"eos_token_id": [1, 1]},
    ) == {
        "<|endoftext|>": ("the tokenizer's EOS", "eos_token_id in config.json"),
        "<|user|>": ("GLM's marker for the user's turn", "the template's end of turn"),
        "<|observation|>": ("GLM's marker for a tool's result",),
        "a": ("text_config.eos_token_id in config.json",),
        "b": ("eos_token_id in generation_config.json",),
    }


@pytest.mark.parametrize(
    "config",
    [{}, {"eos_token_id": None}, {"eos_token_id": []}, {"eos_token_id": -1}, {"text_config": None}],
)
def test_nothing_adds_nothing(config):
    assert stops(config=config) == {}


@pytest.mark.parametrize("value", ["2", 2.0, True, [1, "2"], [[1]], [None], {"id": 1}, 3, [0, 99]])
def test_any_other_shape_is_an_error_that_names_the_file(value):
    with pytest.raises(InputError, match=r"eos_token_id.*model/generation_config\.json"):
        stops(generation_config={"eos_token_id": value})


def test_a_user_marker_alone_does_not_make_a_vocabulary_glms():
    assert stops("<|user|> <|assistant|>") == {}


def each(body, after=""):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


@pytest.mark.parametrize(
    ("control", "template", "expected"),
    [
        (CHATML, each("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"), "<|im_end|>"),
        ("<a> <b>", each("{{ m.content }} {{ '<a>' if loop.last else '<b>' }}"), "<a> <b>"),
        (
            "<|user|> <|assistant|>",
            each("<|{{m.role}}|>{{m.content}}", "<|assistant|>"),
            "<|user|>",
        ),
        ("<sep>", each("{{ m.content }}{{ '<sep>' if m.role == 'user' }}"), ""),
        (
            "<part> <done>",
            each("{{ m.thinking }}<part>{{ m.content }}{{ '<done>' if loop.last else '<part>' }}"),
            "<done>",
        ),
        (
            HARMONY,
            each("{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}", "{# <|call|> #}"),
            "<|return|> <|call|>",
        ),
        ("<|end|>", each("{{ m.content }}<|end|>"), "<|end|>"),
    ],
)
def test_what_a_template_adds(control, template, expected):
    assert set(stops(control, template)) == set(expected.split())


@pytest.mark.parametrize(
    ("model", "control", "expected"),
    [
        *(
            (model, GLM, "<|user|> <|observation|>")
            for model in ("glm-4-9b-chat", "GLM-4-9B-0414", "glm-edge-chat", "GLM-4.5", "GLM-5.3")
        ),
        ("gpt-oss-20b", HARMONY, "<|return|> <|call|>"),
        ("Qwen3", CHATML, "<|im_end|>"),
        ("Nemotron-3-Nano-30B-A3B", CHATML, "<|im_end|>"),
        ("Olmo-3-7B-Instruct", CHATML + " <|endoftext|>", "<|im_end|> <|endoftext|>"),
        ("Llama-3.1", "<|start_header_id|> <|eot_id|> <|eom_id|>", "<|eot_id|> <|eom_id|>"),
        ("gemma-4", "<|turn> <turn|> <channel|> <|tool_response>", "<turn|> <|tool_response>"),
    ],
)
def test_what_real_templates_add(model, control, expected, reporter):
    eos = "<|endoftext|>" if model.startswith("Olmo") else None
    found = stops(control, real.text(f"{model}/chat_template.jinja"), eos, reporter)
    assert set(found) == set(expected.split())
    assert not reporter.warnings


def test_a_broken_template_is_a_warning(reporter):
    assert set(stops(CHATML, "{% if %}", "<|im_end|>", reporter)) == {"<|im_end|>"}
    assert "not valid Jinja" in reporter.warnings[0]
