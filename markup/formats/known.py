"""Every reply format, and the markup by which each is detected."""

from collections.abc import Collection
from dataclasses import replace

from ...report import OptionError, excerpt
from .syntax import BareJson, Calls, Channels, Format, Group, Literals, NamedJson, Tags, Thought

_TIGHT_THOUGHT = Thought(closing=("</think>",))
_THOUGHT_ON_LINES = Thought(closing=("\n", "</think>", "\n"))
_THOUGHT_IN_PARAGRAPH = Thought(closing=("\n", "</think>", "\n\n"))
_BOX = ("<|begin_of_box|>", "<|end_of_box|>")


def _glm_tags(*gap: str) -> Calls:
    arguments = Tags(
        key_open="<arg_key>",
        key_close=("</arg_key>", *gap, "<arg_value>"),
        value_close="</arg_value>",
        gap=gap,
    )
    return Calls(
        opening=("<tool_call>",), middle=gap, arguments=arguments, closing=("</tool_call>",)
    )


_JSON_IN_TAGS = Calls(
    opening=("<tool_call>", "\n"), arguments=NamedJson(), closing=("\n", "</tool_call>")
)
_FUNCTION_TAGS = Calls(
    opening=("<tool_call>", "\n", "<function="),
    middle=(">", "\n"),
    arguments=Tags(
        key_open="<parameter=",
        key_close=(">",),
        value_close="</parameter>",
        padding="\n",
        gap=("\n",),
    ),
    closing=("</function>", "\n", "</tool_call>"),
)

_LFM2_CALLS = Calls(
    arguments=Literals(),
    group=Group(
        opening=("<|tool_call_start|>", "["), between=(",", " "), closing=("]", "<|tool_call_end|>")
    ),
)

CHATGLM3 = Format(
    name="chatglm3",
    calls=Calls(
        middle=("\n", "```python", "\n", "tool_call"), arguments=Literals(), closing=("\n", "```")
    ),
    separator="<|assistant|>",
    result_role="observation",
    # The words that the model was trained on.
    tool_prompt="Answer the following questions as best as you can. "
    "You have access to the following tools:\n",
)
# Some of Z1's templates are the same as 0414's, so this one reads a thought too.
GLM_4 = Format(
    name="glm-4",
    thought=_THOUGHT_ON_LINES,
    calls=Calls(middle=("\n",), arguments=BareJson()),
    separator="<|assistant|>",
    result_role="observation",
)
GLM_Z1 = replace(GLM_4, name="glm-z1")
GLM_4_1V = Format(
    name="glm-4.1v",
    thought=_TIGHT_THOUGHT,
    answer_open="<answer>",
    decorations=("</answer>", *_BOX),
)
GLM_4_5 = Format(name="glm-4.5", thought=_TIGHT_THOUGHT, calls=_glm_tags("\n"), decorations=_BOX)
GLM_4_7 = Format(name="glm-4.7", thought=_TIGHT_THOUGHT, calls=_glm_tags(), decorations=_BOX)
HARMONY = Format(
    name="harmony",
    calls=Calls(arguments=BareJson()),
    channels=Channels(),
    efforts=("low", "medium", "high"),
)
QWEN3 = Format(name="qwen3", thought=_THOUGHT_IN_PARAGRAPH, calls=_JSON_IN_TAGS)
GRANITE_3 = Format(
    name="granite-3",
    calls=Calls(
        arguments=NamedJson(),
        group=Group(opening=("<|tool_call|>", "["), between=(",", " "), closing=("]",)),
        other_opener="<tool_call>",  # 3.1 is asked for the token, and writes this text
    ),
    result_role="tool_response",
)
GRANITE_3_3 = replace(GRANITE_3, name="granite-3.3", thought=_THOUGHT_ON_LINES)
GRANITE_4 = Format(name="granite-4", calls=_JSON_IN_TAGS)
QWEN3_5 = Format(name="qwen3.5", thought=_THOUGHT_IN_PARAGRAPH, calls=_FUNCTION_TAGS)
NEMOTRON_3 = Format(name="nemotron-3", thought=_THOUGHT_ON_LINES, calls=_FUNCTION_TAGS)
QWEN3_CODER = Format(name="qwen3-coder", calls=_FUNCTION_TAGS)
GEMMA_4 = Format(
    name="gemma-4",
    thought=Thought(
        open="<|channel>", label="thought", close="<channel|>", closing=("\n", "<channel|>")
    ),
    calls=Calls(
        opening=("<|tool_call>", "call:"),
        arguments=Literals(brackets="{}", assign=":", comma=",", quote='<|"|>'),
        closing=("<tool_call|>",),
    ),
)
OLMO_3 = Format(
    name="olmo-3",
    calls=Calls(
        arguments=Literals(),
        group=Group(opening=("<function_calls>",), between=("\n",), closing=("</function_calls>",)),
    ),
    result_role="environment",
)
OLMO_3_THINK = replace(OLMO_3, name="olmo-3-think", thought=_THOUGHT_ON_LINES)
THINK = Format(name="think", thought=_THOUGHT_ON_LINES)
PLAIN = Format(name="plain")
DERIVED = "derived"
"""The name of a format that was learnt from its template."""


def with_generic_calls(format: Format, *, describes_tools: bool = True) -> Format:
    """Give a format JSON in tags, the syntax of calls that most models have seen.

    Without `describes_tools`, the template still declares the tools in its own words.
    """
    generic = replace(format, calls=_JSON_IN_TAGS, is_generic=True, tool_prompt=None)
    return replace(generic, describes_tools=describes_tools)


GENERIC = with_generic_calls(replace(THINK, name="generic"))

# Each format is listed here, with texts that its template holds and added tokens that it needs.
# The first match wins, so a new row goes above any looser one.
_DETECTION: list[tuple[Format, tuple[str, ...], tuple[str, ...]]] = [
    (HARMONY, ("<|channel|>", "<|message|>"), ()),
    (GEMMA_4, ("<|tool_call>",), ()),
    (GLM_4_7, ("</arg_key><arg_value>",), ()),
    (GLM_4_5, ("<arg_key>",), ()),
    (QWEN3_5, ("<function=", "<parameter=", r"</think>\n\n"), ()),
    (NEMOTRON_3, ("<function=", "<parameter=", "<think>"), ()),
    (QWEN3_CODER, ("<function=", "<parameter="), ()),
    (QWEN3, ("<tool_call>", "arguments", "</think>"), ()),
    (QWEN3, ("<tool_call>", "arguments", "<think>"), ()),
    (GRANITE_4, ("<tool_call>", "arguments"), ()),
    (GRANITE_3_3, ("<|start_of_role|>", "<|tool_call|>", "<think>"), ()),
    (GRANITE_3, ("<|start_of_role|>", "<|tool_call|>"), ()),
    (OLMO_3_THINK, ("<function_calls>", "<functions>", "<think>"), ()),
    (OLMO_3, ("<function_calls>", "<functions>"), ()),
    (GLM_4_1V, (), ("<think>", "<answer>", "<|observation|>")),
    (GLM_4_5, (), ("<arg_key>", "<|observation|>")),
    (CHATGLM3, ("[gMASK]sop", "<|assistant|>"), ()),
    (GLM_Z1, ("<|assistant|>", "metadata", "<think>"), ()),
    (GLM_4, ("<|assistant|>", "metadata"), ()),
    (THINK, ("<think>",), ()),
    (PLAIN, (), ()),
]
_NAMED = [GENERIC, *(row[0] for row in _DETECTION)]
FORMATS = {found.name: found for found in sorted(_NAMED, key=lambda found: found.name)}


def detect_format(template: str, added_tokens: Collection[str]) -> Format:
    """Guess from the template's source. `choose_format` then tries the guess."""
    return next(
        found
        for found, markup, tokens in _DETECTION
        if all(sign in template for sign in markup) and all(t in added_tokens for t in tokens)
    )


def calls_in_vocabulary(added_tokens: Collection[str]) -> Calls | None:
    """Return the syntax of calls that these tokens give away, for a template that shows none."""
    return _LFM2_CALLS if _LFM2_CALLS.lead[0] in added_tokens else None


def named_format(name: str | None) -> Format | None:
    """Return None if the template is to decide."""
    if not name or name.lower() == DERIVED:
        return None
    if name.lower() not in FORMATS:
        raise OptionError(
            f"There is no format {excerpt(name)}.", f"Use one of {', '.join(FORMATS)}."
        )
    return FORMATS[name.lower()]
