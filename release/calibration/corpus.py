"""The tokens to calibrate on: a text, or conversations as the model's own template writes them."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...chat import Thinking
from ...chat.request import Request
from ...chat.tokenizer import Tokenizer
from ...markup.formats import detect_format
from ...markup.json_text import strict_loads
from ...markup.messages import read_messages
from ...markup.prompt import Renderer
from ...markup.tools import read_tools
from ...native.model import Model
from ...report import GlmtoolError
from ...storage.shards import Gguf
from ..running import Chunks, cut_into_chunks, open_tokenizer
from ..texts import read_text_file
from ..view import View

Conversation = tuple[str, list[dict[str, Any]], list[dict[str, Any]]]
"""Where it stands, its messages, and its tools' declarations."""


def corpus_chunks(
    files: Gguf,
    text: Path | None,
    messages: Path | None,
    size: int,
    most: int | None,
    parse_special: bool,
) -> Chunks:
    view, tokens = View(files), []
    with open_tokenizer(files) as (model, _):
        if messages:
            enough = size * most if most else sys.maxsize
            conversations = _read_conversations(messages)
            tokens += _conversation_tokens(view, model, conversations, parse_special, enough)
        if text:
            tokens += _text_tokens(view, model, read_text_file(text), parse_special)
        origin = " with ".join(str(each) for each in (messages, text) if each)
        return cut_into_chunks(tokens, size, most, model.added_bos, origin)


def _text_tokens(view: View, model: Model, text: str, parse_special: bool) -> list[int]:
    vocab = view.vocab
    markup = vocab.control if parse_special else {}
    tokenizer = Tokenizer(model, vocab, markup, parse_special=parse_special)
    ids = tokenizer.encode_prompt(tokenizer.raw_segments(text.removesuffix("\n")), sys.maxsize)
    return [*([] if model.added_bos is None else [model.added_bos]), *ids]


def _conversation_tokens(
    view: View, model: Model, conversations: list[Conversation], parse_special: bool, enough: int
) -> list[int]:
    vocab, template = view.vocab, view.template
    if template is None:
        raise GlmtoolError("The model has no chat template, so conversations cannot be rendered.")
    format = detect_format(template.source, vocab.added)
    renderer = Renderer(template, format, vocab.added, parse_special=parse_special)
    tokenizer = Tokenizer(model, vocab, renderer.tokens, parse_special=parse_special)
    # Every thought is kept, since the model wrote each with the ones of its turn in view.
    variables, ids = Request(thinking=Thinking(preserve=True)).variables, []
    for where, messages, tools in conversations:
        is_finished = messages[-1]["role"] == "assistant"
        try:
            parts = renderer.render(
                messages, tools, variables, keep_thoughts=True, open_reply=not is_finished
            )
        except GlmtoolError as error:
            raise GlmtoolError(f"{where}: {error}") from None
        ids += tokenizer.encode_prompt(parts, sys.maxsize)
        if len(ids) >= enough:
            break
    return ids


def _read_conversations(path: Path) -> list[Conversation]:
    conversations = []
    for where, document in _documents(path):
        request = document if isinstance(document, dict) else {"messages": document}
        try:
            if "messages" not in request:
                raise GlmtoolError('It must be a list of messages, or have one under "messages".')
            tools = [tool.declaration for tool in read_tools(request.get("tools") or [])]
            conversations.append((where, read_messages(request["messages"]), tools))
        except GlmtoolError as error:
            raise GlmtoolError(f"{where}: {error}") from None
    return conversations


def _documents(path: Path) -> Iterator[tuple[str, Any]]:
    """JSON Lines, or one JSON document: a conversation, or a list of them."""
    text = read_text_file(path)
    try:
        whole = strict_loads(text)
    except ValueError:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield _line(f"Line {number} of {path}", line)
        return
    first = whole[0] if isinstance(whole, list) and whole else None
    if isinstance(first, list) or (isinstance(first, dict) and "messages" in first):
        yield from ((f"Item {number} of {path}", each) for number, each in enumerate(whole, 1))
    else:
        yield str(path), whole


def _line(where: str, line: str) -> tuple[str, Any]:
    try:
        return where, strict_loads(line)
    except ValueError as error:
        raise GlmtoolError(f"{where} is not valid JSON: {error}.") from None
