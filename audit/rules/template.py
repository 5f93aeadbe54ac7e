"""Rules about the chat template, which they render in the sandbox."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gguf import Keys

from ...markup.messages import Message
from ...markup.template import FailureKind, Template, TemplateError
from ...modelfile.model_file import Changes
from ...vocab.vocab import SENTENCEPIECE
from ..findings import CheckedModel, Fault, Faults, rule

_KEYS = Keys.Tokenizer
_FOR_TOOLS = _KEYS.CHAT_TEMPLATE_N.format(name="tool_use")
_REPLACE = "Replace it: `glmtool edit --chat-template-file FILE`, or `glmtool repair --source`."
_QUESTION = "ProbeQuestion"
_USER = {"role": "user", "content": _QUESTION}
_PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name."}},
    "required": ["city"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Today's.", "parameters": _PARAMETERS},
}


class _Failure(NamedTuple):
    """Why a template did not render a conversation."""

    reason: str
    kind: FailureKind | Literal["drops-message"]


def _failure(template: Template, *ways: Sequence[Message], **arguments: Any) -> _Failure | None:
    """None if any of these ways to write one conversation renders, or else the first failure."""
    failures = []
    for messages in ways:
        try:
            if _QUESTION in template.text(messages, arguments=arguments):
                return None
            failures.append(_Failure("it leaves out the user's message.", "drops-message"))
        except TemplateError as error:
            failures.append(_Failure(error.reason, error.kind))
            if error.kind == "limit":
                break
    return failures[0]


def _fails_plainly(template: Template) -> _Failure | None:
    in_parts = {"role": "user", "content": [{"type": "text", "text": _QUESTION}]}
    return _failure(template, [_USER], [in_parts])


def _fails_with_tools(template: Template) -> _Failure | None:
    if "tools" not in template.source and "tool_calls" not in template.source:
        return None
    if "parameter_definitions" in template.source:  # Cohere's take tools in a shape of their own
        return _failure(
            template, [_USER], tools=[{**_TOOL["function"], "parameter_definitions": {}}]
        )

    def after_call(arguments: object) -> list[Message]:
        function = {"name": "weather", "arguments": arguments}
        call = {"id": "call00000", "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": call["id"], "name": "weather", "content": "Rain."}
        return [
            _USER,
            {"role": "assistant", "content": "", "reasoning_content": "Ask.", "tool_calls": [call]},
            result,
        ]

    arguments = {"city": "Oslo"}
    histories = after_call(arguments), after_call(json.dumps(arguments))
    return _failure(template, [_USER], tools=[_TOOL]) or _failure(
        template, *histories, tools=[_TOOL]
    )


def _from_source(model: CheckedModel) -> Changes | None:
    """The changes that put the source's templates in the file, if they differ and they work."""
    theirs = model.reference.templates if model.reference else {}
    default = theirs.get(_KEYS.CHAT_TEMPLATE)
    if not isinstance(default, str) or not _differs(model):
        return None
    for jinja, fails in ((default, _fails_plainly), (theirs.get(_FOR_TOOLS), _fails_with_tools)):
        template = model.template_of(jinja if isinstance(jinja, str) else default)
        if not template or fails(template):
            return None
    return model.template_changes(theirs)


def _differs(model: CheckedModel) -> bool:
    def normal(texts: Any) -> dict[str, str]:
        return {k: t.replace("\r\n", "\n").strip() for k, t in texts.items() if isinstance(t, str)}

    reference = model.reference
    return bool(reference and reference.templates) and (
        normal(reference and reference.templates) != normal(model.templates)
    )


@rule("template-missing", "error", "Add one: `glmtool edit --chat-template-file FILE`.")
def template_missing(model: CheckedModel) -> Faults:
    """The source has a chat template and the file has none."""
    reference = model.reference
    if model.template is None and reference and _KEYS.CHAT_TEMPLATE in reference.templates:
        yield Fault(f"It has no chat template, and {reference.location} has.", reference.templates)


@rule("template-broken", "error", _REPLACE)
def template_broken(model: CheckedModel) -> Faults:
    """The template cannot render one user's message, or exceeds the limits on time and memory. It
    is a warning if the model is not a GLM and may only need other input, such as speech."""
    if model.template and (failure := _fails_plainly(model.template)):
        is_certain = model.has_glm_vocabulary or failure.kind in (
            "syntax",
            "limit",
            "drops-message",
        )
        evidence = f"The template fails on one user's message: {failure.reason}"
        yield Fault(evidence, _from_source(model), is_doubtful=not is_certain)


@rule("template-tools", "error", _REPLACE)
def template_tools(model: CheckedModel) -> Faults:
    """The template renders without tools, and fails with a tool or a call. It is a warning if the
    failure is specific to Python's Jinja, which transformers and glmtool use but not llama.cpp."""
    if model.has_unrepaired("template-broken"):
        model.unchecked.append("the template with tools, its BOS and its end of turn.")
        return
    template = model.template_of(model.templates.get(_FOR_TOOLS)) or model.template
    if template and (failure := _fails_with_tools(template)):
        evidence = f"The template fails with tools: {failure.reason}"
        yield Fault(evidence, _from_source(model), is_doubtful=failure.kind == "python-only")


@rule("template-differs", "warning", _REPLACE)
def template_differs(model: CheckedModel) -> Faults:
    """The template is not the source's. If that is on purpose, pass `--ignore template-differs`."""
    if model.reference and not model.has_unrepaired("template-broken") and _differs(model):
        location = model.reference.location
        yield Fault(f"Its chat template is not that of {location}.", _from_source(model))


@rule("bos", "error", _REPLACE)
def bos(model: CheckedModel) -> Faults:
    """A prompt would begin with a token too many or too few: the template writes BOS twice, or
    `add_bos_token` differs from the source's, or is true though the template writes `[gMASK]`."""
    vocab, stated = model.vocab, model.header.get(_KEYS.ADD_BOS, bool)
    adds = vocab.model == SENTENCEPIECE if stated is None else stated
    prompt = ""
    if model.template and not model.has_unrepaired("template-broken"):
        prompt = "" if _failure(model.template, [_USER]) else model.template.text([_USER])
    first = vocab.role_spellings.get("bos_token")
    if first and prompt.startswith(2 * first):
        yield Fault(f"The template writes {first} twice.")
    theirs = model.reference and model.reference.vocab
    if vocab.begins_with_glm_prefix(prompt):
        if adds:
            evidence = (
                f"The template writes [gMASK] itself, and {_KEYS.ADD_BOS} adds a token before."
            )
            yield Fault(evidence, {_KEYS.ADD_BOS: False})
    elif theirs and theirs.add_bos != adds and (stated is not None or vocab.model == SENTENCEPIECE):
        role = {_KEYS.BOS_ID: theirs.roles["bos_token"]} if theirs.add_bos else {}
        evidence = f"{_KEYS.ADD_BOS} is {adds}, and the source's is {theirs.add_bos}."
        yield Fault(evidence, {_KEYS.ADD_BOS: theirs.add_bos, **role})
