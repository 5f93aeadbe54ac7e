"""Where the publishers' tokenizer is at hand, the prompt's ids are transformers' too."""

from contextlib import closing

import pytest
from transformers import PreTrainedTokenizerFast

from glmtool.chat import Sampling
from glmtool.chat.planner import Planner, Setup
from glmtool.chat.request import Request
from glmtool.convert import convert
from glmtool.markup.formats.known import detect_format
from glmtool.markup.templates.template import Template
from glmtool.native.model import Model
from glmtool.report import Reporter
from glmtool.storage.gguf.reader import read_header
from glmtool.vocab import Vocab
from tests.support import conversations, real, synthetic
from tests.support.cases import only_first
from tests.support.dialects import DIALECTS, NOW, WEATHER
from tests.support.files import write_json

TEMPLATES = {
    "GLM-5": [name for name in DIALECTS if name.startswith(("GLM-5", "GLM-4.7-Flash"))],
    "GLM-4.5": ["GLM-4.5", "GLM-4.6", "GLM-4.7"],
    "GLM-4-9B-0414": ["GLM-4-9B-0414", "glm-4-9b-chat", "codegeex4"],
}


@pytest.mark.parametrize("tokenizer", only_first(1, TEMPLATES))
def test_the_ids_are_transformers(tmp_path, tokenizer):
    real.copy(tmp_path, f"{tokenizer}/tokenizer.json")
    judge = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "config.json", synthetic.SMALL | {"vocab_size": len(judge)})
    path = convert(tmp_path, vocab_only=True).files[0].path
    vocab = Vocab.from_header(read_header(path))
    cases = [(messages, []) for messages in conversations.ORDINARY]
    if tokenizer != "GLM-4-9B-0414":
        cases += [(messages, [WEATHER, NOW]) for messages in conversations.WITH_TOOLS]
    fixed = {"stop_ids": (), "sampling": Sampling(), "parse_special": False, "context_size": 9999}
    with closing(Model(path, vocab_only=True)) as model:
        for name in TEMPLATES[tokenizer]:
            source = DIALECTS[name].source
            template, format = (
                Template(source, name, vocab.control),
                detect_format(source, vocab.added),
            )
            setup = Setup(vocab=vocab, template=template, format=format, **fixed)
            planner = Planner(model, setup, Reporter())
            for messages, tools in cases:
                expected = judge.apply_chat_template(
                    conversations.with_parsed_arguments(messages),
                    tools=tools or None,
                    chat_template=source,
                    add_generation_prompt=True,
                )
                (turn,) = planner.plan(messages, Request(tools=tools))
                assert turn.generation.sequence.tolist() == expected["input_ids"]
