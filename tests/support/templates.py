"""Templates of invented families, one for each way to code a call."""

from typing import NamedTuple

from .dialects import ReplyScript

STOP = "<|done|>"


def template_with(calls, *, checks=""):
    """`calls` renders those of the message `m`, and `checks` may refuse it."""
    return (
        "{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|done|>{% endif %}"
        "{% for m in messages %}" + checks + "<|turn|>{{ m.role }}{{ '\\n' }}"
        "{% if m.reasoning_content %}<hmm>{{ m.reasoning_content }}</hmm>{% endif %}"
        "{{ m.content }}{% if m.tool_calls %}" + calls + "{% endif %}<|done|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant{{ '\\n' }}{% endif %}"
    )


def as_dialect(source, call=""):
    control = f"{STOP} {STOP} <|turn|>"
    return ReplyScript("derived", source, control, "", "<hmm>¦Hm¦ so¦</hmm>", "Sun¦ny", call)


class Invented(NamedTuple):
    calls: str
    example: str
    """A call as `inspect` shows it."""
    script: str
    """The call weather(city="Paris", days=2), in tokens."""

    @property
    def source(self):
        return template_with(self.calls)

    @property
    def dialect(self):
        return as_dialect(self.source, self.script)


def _each(call, between=""):
    joint = f"{{% if not loop.last %}}{between}{{% endif %}}"
    return f"{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}{joint}{{% endfor %}}"


_PAIRS = "{% for k, v in f.arguments.items() %}"
_VALUE = "{{ v if v is string else v | tojson }}"
_JSON = '{"city": ¦"Paris", "days"¦: 2}'

INVENTED = {
    "json": Invented(
        "[CALLS][" + _each('{{ {"tool": f.name, "input": f.arguments} | tojson }}', ", ") + "]",
        '[CALLS][{"tool": "tool_name", "input": {"parameter_name": "value"}}]',
        f'[CALLS]¦[{{"tool": ¦"weather", "input": ¦{_JSON}¦}}]',
    ),
    "name, then json": Invented(
        _each("<run>{{ f.name }}<with>{{ f.arguments | tojson }}</run>"),
        '<run>tool_name<with>{"parameter_name": "value"}</run>',
        f"<run>¦weather¦<with>¦{_JSON}¦</run>",
    ),
    "tags": Invented(
        _each(
            "<own:call><function={{ f.name }}>" + _PAIRS + "<parameter={{ k }}>" + _VALUE
            + "</parameter>{% endfor %}</function></own:call>"
        ),
        "<own:call><function=tool_name><parameter=parameter_name>value</parameter></function></own:call>",
        "<own:call>¦<function=weather>¦<parameter=city>Paris¦</parameter><parameter=days>2"
        "¦</parameter></function>¦</own:call>",
    ),
    "python": Invented(
        "<py>[" + _each(
            "{{ f.name }}(" + _PAIRS + "{{ k }}={{ v | tojson }}{{ '' if loop.last else ', ' }}"
            "{% endfor %})", ", "
        ) + "]</py>",
        '<py>[tool_name(parameter_name="value")]</py>',
        '<py>¦[weather(¦city="Paris", ¦days=2)¦]</py>',
    ),
}  # fmt: skip
