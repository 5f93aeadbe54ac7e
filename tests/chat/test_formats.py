"""Each family from end to end: its template, llama.cpp, and the parser."""

import pytest

from glmtool.chat import Chat, Content, Reasoning, Sampling, Thinking, ToolCall
from glmtool.convert import convert
from glmtool.report import OptionError, UnsupportedError
from tests.support import real, scripted
from tests.support.conversations import QUESTION, result
from tests.support.dialects import (
    ARGUMENTS,
    CALLING,
    DIALECTS,
    NOW,
    ONE_OF_EACH,
    WEATHER,
    by_syntax,
    calls_of,
)
from tests.support.files import write_json
from tests.support.parsing import fold

GREEDY = Sampling(temperature=0)
OWN = DIALECTS["own"]


def ask(chat, messages=(QUESTION,), **options):
    *events, reply = chat.stream(
        list(messages), **{"sampling": GREEDY, "max_tokens": 99, **options}
    )
    assert fold(events) == (reply.content, reply.reasoning_content, calls_of(reply))
    return reply


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_thought_and_an_answer(speaking, reporter, name):
    dialect = DIALECTS[name]
    chat = speaking(name, dialect.answering, reporter=reporter)
    assert f"The reply format is {dialect.format}." in reporter.notices[-1]
    thought = "Hm so" if dialect.thought else ""
    reply = ask(chat, thinking=Thinking(enabled=True))
    assert (reply.reasoning_content, reply.content, reply.finish_reason) == (
        thought,
        "Sunny",
        "stop",
    )
    assert reply.usage.reasoning_tokens in ((2, 3, 4) if thought else (0,))


@pytest.mark.parametrize("name", by_syntax((n for n in ONE_OF_EACH if n in CALLING), "GLM-4.5"))
def test_a_call_free_and_bound(speaking, name):
    chat, history = speaking(name, DIALECTS[name].calling), [QUESTION]
    strict = {"name": "weather", "strict": True, **WEATHER["function"]}
    choices = [{}, {"parallel_tool_calls": False}, {"tools": [strict]}, {"tool_choice": "required"}]
    # These scripts have Python's quotes or compact JSON, where the grammar has JSON's or its own.
    is_python = DIALECTS[name].format.startswith(("chatglm3", "olmo"))
    for choice in choices[: 1 if is_python else None]:
        reply = ask(chat, history, **{"tools": [WEATHER, NOW], **choice})
        assert (calls_of(reply), reply.content) == ([("weather", ARGUMENTS)], "")
        assert reply.finish_reason == "tool_calls"
        history += [reply.message, result(reply.tool_calls[0].id, "Clear")]


def test_a_call_that_the_limit_cuts_off_is_no_call(speaking):
    reply = ask(speaking("own", OWN.calling), tools=[WEATHER], max_tokens=8)
    assert (reply.tool_calls, reply.finish_reason) == ((), "length")


def test_a_thought_that_never_closes(speaking):
    chat = speaking("own", "Hm¦ so¦<|user|>")
    ended, cut = ask(chat), ask(chat, max_tokens=1)
    assert (ended.reasoning_content, ended.content) == ("Hm so", "Hm so")
    assert ended.usage.reasoning_tokens == 2
    assert (cut.reasoning_content, cut.content, cut.finish_reason) == ("Hm", "", "length")


def test_prose_that_spells_a_marker_stays_prose(speaking):
    chat = speaking("own", "A¦</¦think>¦</think>¦<tool¦_call>¦now¦</tool¦_call>¦<|user|>")
    reply = ask(chat, tools=[NOW])
    assert (reply.reasoning_content, reply.content) == ("A</think>", "<tool_call>now</tool_call>")


def test_a_plain_marker_shares_tokens_with_the_text_on_both_sides(speaking):
    *events, _ = speaking("own plain", "Hm¦.</¦think¦>Sun¦ny¦<|user|>").stream([QUESTION])
    assert events == [Reasoning("Hm"), Reasoning("."), Content("Sun"), Content("ny")]


@pytest.mark.parametrize(("name", "token"), [("own", "<tool_call>"), ("gpt-oss", "<|message|>")])
@pytest.mark.parametrize("parse_special", [False, True])
def test_llama_cpp_does_not_find_a_token_in_a_users_text(speaking, name, token, parse_special):
    chat = speaking(name, "x", parse_special=parse_special)
    empty, typed = (
        ask(chat, [{"role": "user", "content": text}], max_tokens=1).usage.prompt_tokens
        for text in ("", token)
    )
    assert typed - empty == (1 if parse_special else len(token))


def test_the_format_can_be_overridden(speaking):
    chat = speaking("own", OWN.answering, format="Plain")
    assert (chat.format, ask(chat).content) == ("plain", "Hm so</think>Sunny")
    with pytest.raises(OptionError, match=r"'glm'.*glm-4\.5"):
        speaking("own", "x", format="glm")


def test_calls_that_cannot_be_parsed_earn_a_warning(speaking, reporter):
    chat = speaking("Llama-3.1", "x¦<|eot_id|>", format="plain", reporter=reporter)
    ask(chat, tools=[WEATHER])
    assert "will come back as text" in reporter.warnings[0]
    with pytest.raises(UnsupportedError):
        ask(chat, tools=[WEATHER], tool_choice="required")


def test_stop_strings_apply_to_the_answer_only(speaking):
    chat = speaking("own", OWN.answering)
    cases = [("so", "Sunny"), ("nn", "Su"), (["nny", "un"], "S"), ("ny!", "Sunny"), ("Sun", "")]
    for stop, content in cases:
        reply = ask(chat, stop=stop)
        assert (reply.reasoning_content, reply.content) == ("Hm so", content), stop
        assert reply.finish_reason == "stop"


def test_stop_strings_leave_a_call_alone(speaking):
    *_, call, _ = speaking("own", OWN.calling).stream([QUESTION], tools=[WEATHER], stop="Par")
    assert isinstance(call, ToolCall)


def test_the_real_chatglm3_vocabulary(tmp_path):
    import sentencepiece

    folder = real.copy(tmp_path, "chatglm3-6b/tokenizer.model")
    text = "weather\n ```python\ntool_call(city='Paris', days=2)\n```"
    written = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(text)
    scripted.checkpoint(folder, [([64796], [*written, 64797])], vocab_size=65024, context=4096)
    roles = ["[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"]
    roles += ["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
    added = {token: {"content": text, "special": True} for token, text in enumerate(roles, 64789)}
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": added})
    (folder / "chat_template.jinja").write_text(DIALECTS["chatglm3"].source)
    with Chat(convert(folder).files[0].path) as chat:
        assert calls_of(ask(chat, tools=[WEATHER])) == [("weather", ARGUMENTS)]
        assert calls_of(ask(chat, tools=[NOW], tool_choice="now")) == [("now", {})]
