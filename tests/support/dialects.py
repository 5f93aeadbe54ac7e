"""Each family's tokens and a reply as its model writes it, apart from the product's own tables."""

import json
import re
from typing import NamedTuple

from glmtool.convert import convert

from . import real, scripted, tiny_vocab
from .cases import sampled
from .files import write_json


class ReplyScript(NamedTuple):
    format: str
    template: str
    """A folder or file of the publishers', or Jinja of our own."""
    control: str
    """Separated by spaces. The first ends a call, and the second an answer."""
    added: str
    thought: str
    """From the end of the prompt on. ¦ separates tokens."""
    answer: str
    call: str

    @property
    def source(self):
        if "{" in self.template:
            return self.template
        if self.template.endswith(".json"):
            return real.document(self.template)["chat_template"]
        name = self.template if "/" in self.template else f"{self.template}/chat_template.jinja"
        return real.text(name)

    @property
    def tokens(self):
        return [*self.control.split(), *self.added.split()]

    @property
    def calling(self):
        return f"{self.thought}¦{self.call}¦{self.tokens[0]}"

    @property
    def answering(self):
        return f"{self.thought}¦{self.answer}¦{self.tokens[1]}"


WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The forecast.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}
NOW = {"type": "function", "function": {"name": "now", "description": "The time."}}
ARGUMENTS = {"city": "Paris", "days": 2}
"""Of each dialect's call. Its thought is "Hm so", and its answer "Sunny"."""

# Like GLM-4.7's, but it writes a line break before a call, which the model does not.
OWN_TEMPLATE = """[gMASK]<sop>
{%- if tools %}<|system|>{{ tools | tojson }}{% endif %}
{%- set ns = namespace(user=-1) %}
{%- for m in messages if m.role != 'system' %}{% if m.role == 'user' %}
{%- set ns.user = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages if m.role == 'system' %}<|system|>{{ m.content }}{% endfor %}
{%- for m in messages if m.role != 'system' %}
{%- if m.role == 'assistant' %}<|assistant|>
{%- if m.reasoning_content and (loop.index0 > ns.user or clear_thinking is false) -%}
<think>{{ m.reasoning_content }}{% endif %}</think>{{ m.content }}
{%- for c in m.tool_calls %}{{ '\\n' }}<tool_call>{{ c.function.name }}
{%- for k, v in c.function.arguments.items() -%}
<arg_key>{{ k }}</arg_key><arg_value>{{ v if v is string else v | tojson }}</arg_value>
{%- endfor %}</tool_call>{% endfor %}
{%- elif m.role == 'tool' %}<|observation|>{{ m.content }}
{%- else %}<|user|>{{ m.content }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt -%}
<|assistant|>{{ '</think>' if enable_thinking is false else '<think>' }}{% endif %}"""
# Like Z1's, whose markers are plain text.
OWN_PLAIN_TEMPLATE = """[gMASK]<sop>
{%- if tools %}<|system|>{{ tools | tojson }}{% endif %}
{%- for m in messages if m.role != 'tool' %}<|{{ m.role }}|>{{ m.metadata }}
{{ m.content }}{% endfor %}
{%- if add_generation_prompt %}<|assistant|>
<think>{% endif %}"""

# Like Granite 3's, which describes tools and shows no calls.
OWN_GRANITE_3_TEMPLATE = """<|start_of_role|>system<|end_of_role|>
{%- if tools %}To call, write <|tool_call|> and a JSON list. {{ tools | tojson }}{% endif -%}
<|end_of_text|>
{%- for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>
{%- endfor %}
{%- if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"""

_GLM = "<|observation|> <|user|> <|endoftext|> [gMASK] <sop> <|system|> <|assistant|>"
_THINK = "<think> </think>"
_CALLS = "<tool_call> </tool_call> <tool_response> </tool_response>"
_GLM_TAGS = f"{_THINK} {_CALLS} <arg_key> </arg_key> <arg_value> </arg_value>"
_CHATML = "<|im_end|> <|im_end|> <|im_start|> <|endoftext|>"
_JSON = '{"city":¦"Par¦is","days"¦:2}'
_JSON_CALL = f'<tool_call>¦\n{{"name":¦ "weather",¦ "arguments": ¦{_JSON}¦}}\n¦</tool_call>'
_FUNCTION_CALL = (
    "<tool_call>¦\n<function¦=weather>\n¦<parameter=city¦>\nPar¦is\n</¦parameter>\n<¦parameter=days"
    "¦>\n2\n¦</parameter>¦\n</function>\n¦</tool_call>"
)
_TAGS_CALL = (
    "<tool_call>¦weather¦\n¦<arg_key>¦city¦</arg_key>¦\n¦<arg_value>¦Par¦is¦</arg_value>¦\n"
    "¦<arg_key>¦days¦</arg_key>¦\n¦<arg_value>¦2¦</arg_value>¦\n¦</tool_call>"
)
_PLAIN_THOUGHT = "Hm¦ so¦\n</¦think¦>\n\n"
_GLM_4 = ReplyScript("glm-4", "GLM-4-9B-0414", _GLM, "", "", "\n¦Sun¦ny", f"weather¦\n¦{_JSON}")
_GLM_4_5 = ReplyScript(
    "glm-4.5", "GLM-4.5", f"{_GLM} /nothink", _GLM_TAGS,
    "\n¦<think>¦Hm¦ so¦</think>", "\n¦Sun¦ny", _TAGS_CALL,
)  # fmt: skip
_GLM_4_7 = _GLM_4_5._replace(
    format="glm-4.7", thought="Hm¦ so¦</think>", answer="Sun¦ny", call=_TAGS_CALL.replace("¦\n", "")
)
_QWEN3 = ReplyScript(
    "qwen3", "Qwen3", _CHATML, f"{_THINK} {_CALLS}",
    "<think>¦\n¦Hm¦ so¦\n¦</think>¦\n\n", "Sun¦ny", _JSON_CALL,
)  # fmt: skip
_GRANITE = ReplyScript(
    "granite-4", "granite-4.0", "<|end_of_text|> <|end_of_text|> <|start_of_role|> <|end_of_role|>",
    f"{_THINK} {_CALLS}", "", "Sun¦ny", _JSON_CALL,
)  # fmt: skip
_QWEN3_5 = _QWEN3._replace(
    format="qwen3.5", template="Qwen3.5", thought="Hm¦ so¦\n¦</think>¦\n\n", call=_FUNCTION_CALL
)
_OLMO = ReplyScript(
    "olmo-3", "Olmo-3-7B-Instruct", _CHATML, "<function_calls> </function_calls>", "", "Sun¦ny",
    "<function_calls>¦weather(¦city='Par¦is', days¦=2)¦</function_calls>",
)  # fmt: skip
_GLM_4_7_AND_LATER = (
    *("GLM-4.7", "GLM-4.7-Flash", "GLM-5", "GLM-5.1", "GLM-5.2", "GLM-5.3", "GLM-5.3-Flash"),
    *("GLM-5.3/chat_template.earlier.jinja", "GLM-5.3-Flash/chat_template.earlier.jinja"),
    "GLM-5.3-Flash/chat_template.original.jinja",
)

DIALECTS = {
    "own": _GLM_4_7._replace(template=OWN_TEMPLATE),
    "own plain": _GLM_4._replace(
        format="glm-z1", template=OWN_PLAIN_TEMPLATE, thought=_PLAIN_THOUGHT, answer="Sun¦ny"
    ),
    "chatglm3": ReplyScript(
        "chatglm3", "chatglm3-6b/tokenizer_config.json", _GLM.replace("<sop>", "sop"), "", "",
        "\n¦Sun¦ny", "weather¦\n ```python\n¦tool_call(¦city='Par¦is', days¦=2)\n¦```",
    ),
    "glm-4-9b-chat": _GLM_4._replace(template="glm-4-9b-chat"),
    "GLM-4-9B-0414": _GLM_4,
    "Z1": _GLM_4._replace(thought=f"\n<¦think¦>\n¦{_PLAIN_THOUGHT}", answer="Sun¦ny"),
    "GLM-4.1V": ReplyScript(
        "glm-4.1v", "GLM-4.1V-9B-Thinking", _GLM, f"{_THINK} <answer> </answer>",
        "<think>¦Hm¦ so¦</think>", "<answer>¦Sun¦ny¦</answer>", "",
    ),
    "GLM-4.5": _GLM_4_5,
    "GLM-4.6": _GLM_4_5._replace(template="GLM-4.6"),
    **{name: _GLM_4_7._replace(template=name) for name in _GLM_4_7_AND_LATER},
    "gpt-oss": ReplyScript(
        "harmony", "gpt-oss-20b",
        "<|call|> <|return|> <|start|> <|end|> <|channel|> <|message|> <|constrain|>", "",
        "<|channel|>¦analysis¦<|message|>¦Hm¦ so¦<|end|>¦<|start|>¦assis¦tant",
        "<|channel|>¦final¦<|message|>¦Sun¦ny",
        f"<|channel|>¦commentary¦ to=functions.¦weather ¦<|constrain|>¦json¦<|message|>¦{_JSON}",
    ),
    "Qwen3": _QWEN3,
    "own granite-3": _GRANITE._replace(
        format="granite-3", template=OWN_GRANITE_3_TEMPLATE, added="<|tool_call|>",
        call=f'<|tool_call|>¦[{{"name":¦ "weather",¦ "arguments": ¦{_JSON}¦}}]',
    ),
    "granite-4.0": _GRANITE,
    "granite-4.1": _GRANITE._replace(template="granite-4.1"),
    "Qwen3.5": _QWEN3_5,
    "Nemotron": _QWEN3_5._replace(format="nemotron-3", template="Nemotron-3-Nano-30B-A3B"),
    "Qwen3-Coder": _QWEN3_5._replace(format="qwen3-coder", template="Qwen3-Coder", thought=""),
    "gemma-4": ReplyScript(
        "gemma-4", "gemma-4", "<|tool_response> <turn|> <|turn> <|tool> <tool|> <|think|>",
        '<|tool_call> <tool_call|> <tool_response|> <|"|> <|channel> <channel|>',
        "<|channel>¦thought¦\n¦Hm¦ so¦\n¦<channel|>", "Sun¦ny",
        '<|tool_call>¦call:weather¦{city:¦<|"|>¦Par¦is¦<|"|>¦,days:¦2}¦<tool_call|>',
    ),
    "OLMo Instruct": _OLMO,
    "OLMo Think": _OLMO._replace(
        format="olmo-3-think", template="Olmo-3-7B-Think", thought=_PLAIN_THOUGHT
    ),
    "Llama-3.1": ReplyScript(
        "derived", "Llama-3.1", "<|eot_id|> <|eot_id|> <|start_header_id|> <|end_header_id|>",
        "", "", "Sun¦ny", f'{{"name":¦ "weather",¦ "parameters": ¦{_JSON}¦}}',
    ),
    "codegeex4": _GLM_4._replace(format="plain", template="codegeex4-all-9b", call=""),
    "glm-edge": _GLM_4._replace(format="plain", template="glm-edge-chat", call=""),
}  # fmt: skip
CALLING = [name for name, dialect in DIALECTS.items() if dialect.call]
ONE_OF_EACH = [name for name in DIALECTS if name not in _GLM_4_7_AND_LATER[1:]]

_SYNTAXES = ("own", "own plain", "gpt-oss", "Qwen3", "Qwen3.5", "gemma-4", "OLMo Instruct")


def by_syntax(names, *more):
    """Parameters for these dialects. One for each syntax of calls runs by default, and `more`."""
    return sampled(names, (*_SYNTAXES, *more).__contains__)


def pieces(text):
    """A script's tokens, as bytes. Two hex digits in angle quotes are that byte."""
    as_byte = re.compile("‹(..)›".encode())
    parts = filter(None, text.encode().split("¦".encode()))
    return [as_byte.sub(lambda found: bytes.fromhex(found[1].decode()), part) for part in parts]


def speaker(folder, dialect, reply, then=None, *, context=16384, stops=(), **config):
    """A GGUF with the dialect's template that writes `reply`, whatever it is asked.

    `then` maps a cue to what follows it instead. A piece that begins with § only spells a token.
    """
    scripts = [([], pieces(reply)), *((pieces(c), pieces(r)) for c, r in (then or {}).items())]
    special = list(dict.fromkeys(dialect.tokens))
    words = (piece for script in scripts for part in script for piece in part)
    ordinary = (w.removeprefix("§".encode()) for w in words if w not in map(str.encode, special))
    vocabulary = list(dict.fromkeys([*tiny_vocab.PIECES, *ordinary]))
    ids = {piece: token for token, piece in enumerate(vocabulary)}
    ids |= {"§".encode() + piece: token for piece, token in ids.items()}
    ids |= {name.encode(): token for token, name in enumerate(special, len(vocabulary))}

    numbered = [tuple([ids[piece] for piece in part] for part in script) for script in scripts]
    rows = len(vocabulary) + len(special)
    scripted.checkpoint(folder, numbered, vocab_size=rows, context=context)
    document = tiny_vocab.tokenizer_json()
    document["model"]["vocab"] = {tiny_vocab.spell(p): token for token, p in enumerate(vocabulary)}
    document["added_tokens"] = [
        {"id": ids[name.encode()], **tiny_vocab.added_token(name, name in dialect.control.split())}
        for name in special
    ]
    write_json(folder / "tokenizer.json", document)
    write_json(folder / "tokenizer_config.json", {"eos_token": dialect.tokens[1], **config})
    if stops:
        listed = [ids[stop.encode()] for stop in stops]
        write_json(folder / "generation_config.json", {"eos_token_id": listed})
    (folder / "chat_template.jinja").write_text(dialect.source)
    return convert(folder, folder / "model.gguf", force=True, threads=1).files[0].path


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
