"""A tool loop on each of llama.cpp's templates, through the official client.

transformers renders the calls. A scripted model then writes that very text, and the client must get
the same calls back.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import accumulate

import jinja2
import pytest
from transformers import PreTrainedTokenizerFast

from glmtool.release import inspect
from tests.conftest import Recorder
from tests.support import dialects, peers, tiny_vocab
from tests.support.clients import posted, served
from tests.support.conversations import result

from .test_tool_loops import complete

pytestmark = pytest.mark.peer

# What each family's generation_config.json lists. A template does not say.
STOPS = """<|im_end|> <|assistant_end|> <seed:eos> <|END_OF_TURN_TOKEN|> <|observation|> <|user|>
<|message_sep|> <|ifm|im_end|> <|end_of_msg|> <end_of_sentence> [e~[ <SPECIAL_12> <sep>
<end_of_turn>
<｜end▁of▁sentence｜> <turn|> <|tool_response> <|end_of_text|> <|role_end|> <|call|> <|return|>
<|eot_id|> <|eom_id|> <|eot|> </assistant> <|content_model_end_sampling|>
<|calls|> <|tools_suffix|> <｜hy_eos:opensource｜>"""
BOS, EOS = "<|own_bos|>", "<|own_eos|>"
TOKEN = re.compile(r"<\|[^<>\s]+\|>|<｜[^<>\sD]+｜>|｜DSML｜|\[[A-Z_/]{4,}\]")

TEXT = {"type": "string", "description": "A text."}
PROPERTIES = {
    "city": TEXT,
    "zip": TEXT,
    "days": {"type": "integer", "description": "How many."},
    "units": {"type": "array", "items": {"type": "string"}, "description": "Which."},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": n, "description": "Sky.", "parameters": PARAMETERS}}
    for n in ("weather", "climate")
]
CALLS = [
    ("weather", {"city": "São Paulo\n& around", "days": 2, "zip": "01000"}),
    ("climate", {"city": "Oslo", "units": ["C", "mm"]}),
]
ASKED = {"role": "user", "content": "Rain?"}
ANSWERED = {"role": "assistant", "content": "No.", "reasoning_content": "Hm so"}


def rendered(tokenizer, source, messages, **options):
    for tools in (TOOLS, None):
        with suppress(jinja2.TemplateError, TypeError, ValueError):
            given = {"tools": tools, "tokenize": False, "enable_thinking": True, **options}
            return tokenizer.apply_chat_template(messages, chat_template=source, **given)
    return ""


def written(tokenizer, source):
    """The most calls that the template shows in one reply, and the text of that reply."""
    prompt = rendered(tokenizer, source, [ASKED], add_generation_prompt=True).rpartition("Rain?")[2]
    for calls in (CALLS, CALLS[:1]):
        for code in (dict, json.dumps):
            functions = ({"name": name, "arguments": code(given)} for name, given in calls)
            listed = [
                {"id": f"call0000{n}", "type": "function", "function": function}
                for n, function in enumerate(functions)
            ]
            reply = {"role": "assistant", "content": "", "reasoning_content": "Hm so"}
            text = rendered(tokenizer, source, [ASKED, reply | {"tool_calls": listed}])
            text = text.rpartition("Rain?")[2]
            if all(given["city"][:1] in text and name in text for name, given in calls):
                return calls, text[reply_start(prompt, text) :]
    return [], ""


def reply_start(prompt, text):
    """A prompt may end with markup that the history lacks, or the other way round."""
    words = [*accumulate(re.findall(r"\w+|<[^<>]*>|\W", prompt), initial="")]
    start = max(len(shared) for shared in words if text.startswith(shared))
    if start < len(prompt) and (last := prompt.split()[-1].rpartition("<")[2]) in text[start:]:
        return text.index(last, start) + len(last)
    return start


def script(reply, tokens, stops):
    """A scripted model sees six tokens, so text that repeats is cut in another place each time."""
    parts = re.split(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True)))})", reply)
    pieces = []
    for n, part in enumerate(filter(None, [*parts, EOS])):
        cut = 0 if part in tokens else n % len(part)
        pieces += [part[:cut], part[cut:]]
        if part in stops:
            break
    return "¦".join(pieces)


def loop(folder, tokenizer, source):
    """Runs two turns, and says how the template's calls were read."""
    if not (plain := rendered(tokenizer, source, [ASKED, ANSWERED, ASKED])):
        return "no chat"  # transformers cannot render one either: it is for speech, for example
    stops = [stop for stop in STOPS.split() if stop in source + plain]
    if "<|end|>" in source and "<|begin|>" not in source and "<|channel|>" not in source:
        stops.append("<|end|>")
    stops = [EOS, *stops]
    tokens = list(dict.fromkeys([*stops, BOS, *TOKEN.findall(source + plain)]))
    dialect = dialects.ReplyScript("", source, " ".join([EOS, *tokens]), "", "", "", "")
    speaker = partial(dialects.speaker, folder, dialect, stops=stops, bos_token=BOS)
    found = inspect(speaker(EOS)).reply_markup
    calls, reply = written(tokenizer, source)
    kind = "no calls" if not calls else "generic" if found.is_generic else "native"
    if found.is_generic or not calls:
        calls = CALLS
        objects = (json.dumps({"name": name, "arguments": given}) for name, given in calls)
        reply = "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects)
    if not (found.is_generic or kind == "native") and "<|tool_call|>" in found.call:
        reply = "<|tool_call|>" + json.dumps(
            [{"name": n, "arguments": given} for n, given in calls]
        )
    path = speaker(script(reply, tokens, stops))

    history, log = [ASKED], Recorder()
    with served(path, log, context=16384) as client:
        options = {"tools": TOOLS, "max_tokens": 200, "extra_body": {"enable_thinking": True}}
        for turn in range(2):
            message = complete(client, history, streamed=bool(turn), **options).choices[0].message
            made = message.tool_calls or []
            assert [(c.function.name, json.loads(c.function.arguments)) for c in made] == calls, (
                reply
            )
            assert not message.content, reply
            history += [
                message.model_dump(),
                *(result(c.id, f"Wet{turn}{c.function.name}") for c in made),
            ]
        prompt = posted(client, "/apply-template", messages=history, tools=TOOLS)["prompt"]
        assert all(prompt.count(m["content"]) == 1 for m in history if m["role"] == "tool"), prompt
        assert prompt.count("01000") == 2 and "Sky." in prompt, prompt

        now = {
            "name": "now",
            "parameters": {
                "properties": {"zone": {"const": "Z"}},
                "required": ["zone"],
                "additionalProperties": False,
            },
        }
        forced = complete(
            client,
            [ASKED],
            tools=[now],
            tool_choice="required",
            reasoning_effort="none",
            max_tokens=900,
        )
        (call,) = forced.choices[0].message.tool_calls
        assert json.loads(call.function.arguments) == {"zone": "Z"}
    assert not [line for line in log.notices if re.search("was (missing|doubled)", line)], (
        log.notices
    )
    assert found.is_generic == any("asked for JSON" in line for line in log.notices)
    return (
        kind if kind != "native" else "native, several calls" if calls[1:] else "native, one call"
    )


def test_every_template_finishes_a_tool_loop(tmp_path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(
        tiny_vocab.write(tmp_path), bos_token=BOS, eos_token=EOS
    )
    kinds, failures = {}, {}
    for path in sorted(peers.source("models/templates").glob("*.jinja")):
        try:
            kinds[path.stem] = loop(tmp_path / "speaker", tokenizer, path.read_text())
        except Exception as error:
            failures[path.stem] = f"{type(error).__name__}: {error}"
    counts = Counter(kinds.values())
    print(dict(counts), [name for name, kind in kinds.items() if kind == "generic"])
    assert not failures, "\n\n".join(f"{name}: {cause[:900]}" for name, cause in failures.items())
    assert counts["native, several calls"] + counts["native, one call"] >= 50
