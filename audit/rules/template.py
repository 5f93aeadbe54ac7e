"""The chat template, rendered in the sandbox."""

import json
from collections.abc import Sequence
from typing import Any

from gguf import Keys

from ...markup.messages import Message
from ...markup.template import Template, TemplateError
from ...modelfile.model_file import Changes
from ...vocab.vocab import SENTENCEPIECE
from ..findings import Fault, Faults, Subject, rule

_KEYS = Keys.Tokenizer
_FOR_TOOLS = _KEYS.CHAT_TEMPLATE_N.format(name="tool_use")
_REPLACE = "Replace it: `glmtool edit --chat-template-file FILE`, or `glmtool repair --source`."
_ONLY_IN_PYTHON = ("is unsafe", "is not JSON serializable")
_NEVER_RIGHT = ("not valid Jinja", "limit", "leaves out")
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


def _failure(template: Template, *ways: Sequence[Message], **arguments: Any) -> str | None:
    """Why none of these ways to write one conversation renders."""
    causes = []
    for messages in ways:
        try:
            if _QUESTION in template.text(messages, arguments=arguments):
                return None
            causes.append("it leaves out the user's message.")
        except TemplateError as error:
            causes.append(str(error).partition(" failed: ")[2])
            if "than the limit" in causes[-1]:
                break
    return causes[0]


def _fails_plainly(template: Template) -> str | None:
    in_parts = {"role": "user", "content": [{"type": "text", "text": _QUESTION}]}
    return _failure(template, [_USER], [in_parts])


def _fails_with_tools(template: Template) -> str | None:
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


def _from_source(subject: Subject) -> Changes | None:
    """The source's templates in place of the file's, if they are others and they work."""
    theirs = subject.reference.templates if subject.reference else {}
    default = theirs.get(_KEYS.CHAT_TEMPLATE)
    if not isinstance(default, str) or not _differs(subject):
        return None
    for jinja, fails in ((default, _fails_plainly), (theirs.get(_FOR_TOOLS), _fails_with_tools)):
        template = subject.template_of(jinja if isinstance(jinja, str) else default)
        if not template or fails(template):
            return None
    return subject.template_changes(theirs)


def _differs(subject: Subject) -> bool:
    def normal(texts: Any) -> dict[str, str]:
        return {k: t.replace("\r\n", "\n").strip() for k, t in texts.items() if isinstance(t, str)}

    reference = subject.reference
    return bool(reference and reference.templates) and (
        normal(reference and reference.templates) != normal(subject.templates)
    )


@rule("template-missing", "error", "Add one: `glmtool edit --chat-template-file FILE`.")
def template_missing(subject: Subject) -> Faults:
    """The source has a chat template and the file has none."""
    reference = subject.reference
    if subject.template is None and reference and _KEYS.CHAT_TEMPLATE in reference.templates:
        yield Fault(f"It has no chat template, and {reference.location} has.", reference.templates)


@rule("template-broken", "error", _REPLACE)
def template_broken(subject: Subject) -> Faults:
    """The template cannot render one user's message, or passes the limits on time and memory. It is
    a warning if that of another family than GLM may only want other input, as for speech."""
    if subject.template and (cause := _fails_plainly(subject.template)):
        is_certain = subject.has_glm_vocabulary or any(sign in cause for sign in _NEVER_RIGHT)
        evidence = f"The template fails on one user's message: {cause}"
        yield Fault(evidence, _from_source(subject), is_doubtful=not is_certain)


@rule("template-tools", "error", _REPLACE)
def template_tools(subject: Subject) -> Faults:
    """The template renders without tools, and fails with a tool or a call. It is a warning if only
    Python's Jinja objects, as in transformers and glmtool, and llama.cpp's may not."""
    if subject.is_stuck_on("template-broken"):
        subject.unchecked.append("the template with tools, its BOS and its end of turn.")
        return
    template = subject.template_of(subject.templates.get(_FOR_TOOLS)) or subject.template
    if template and (cause := _fails_with_tools(template)):
        is_pythons = any(sign in cause for sign in _ONLY_IN_PYTHON)
        yield Fault(f"The template fails with tools: {cause}", _from_source(subject), is_pythons)


@rule("template-differs", "warning", _REPLACE)
def template_differs(subject: Subject) -> Faults:
    """The template is not the source's. If that is on purpose, pass `--ignore template-differs`."""
    if subject.reference and not subject.is_stuck_on("template-broken") and _differs(subject):
        location = subject.reference.location
        yield Fault(f"Its chat template is not that of {location}.", _from_source(subject))


@rule("bos", "error", _REPLACE)
def bos(subject: Subject) -> Faults:
    """A prompt would begin with a token too many or too few: the template writes BOS twice,
    `add_bos_token` is true where the template writes GLM's `[gMASK]`, or it is not the source's."""
    vocab, stated = subject.vocab, subject.header.get(_KEYS.ADD_BOS, bool)
    adds = vocab.model == SENTENCEPIECE if stated is None else stated
    prompt = ""
    if subject.template and not subject.is_stuck_on("template-broken"):
        prompt = "" if _failure(subject.template, [_USER]) else subject.template.text([_USER])
    first = vocab.role_spellings.get("bos_token")
    if first and prompt.startswith(2 * first):
        yield Fault(f"The template writes {first} twice.")
    theirs = subject.reference and subject.reference.vocab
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


RULES = (template_missing, template_broken, template_tools, template_differs, bos)
