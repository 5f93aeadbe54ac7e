"""The prompts that a model answers when it writes its own calibration text."""

from typing import Any


def _tool(name: str, description: str, **parameters: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


_READ = _tool("read_file", "Read a file of the project.", path="string")
_RUN = _tool("run", "Run a shell command.", command="string", timeout="integer")
_TRAINS = _tool("find_trains", "List the trains between two cities.", start="string", end="string")

# Prose, code, Chinese and tool calls take turns, so that any few of them are a fair sample.
PROMPTS: list[tuple[str, list[dict[str, Any]]]] = [
    ("Explain why the seasons are reversed in the southern hemisphere.", []),
    ("Write a Python class for a least-recently-used cache, with type hints and tests.", []),
    ("请介绍一下大运河的历史，以及它对沿岸城市的影响。", []),
    ("The tests fail since this morning. Find out why.", [_READ, _RUN]),
    ("Write a short story about a clockmaker who is losing her hearing.", []),
    ("In TypeScript, write a function that retries a fetch with exponential backoff.", []),
    ("用通俗的语言解释什么是复利，并举一个带数字的例子。", []),
    ("How do I get from Lyon to Turin by train tomorrow?", [_TRAINS]),
    ("A tank fills in 6 hours by one pipe and 9 by another. How long do both take? Show why.", []),
    ("Write a C function that reverses a linked list, and explain each pointer.", []),
    ("写一个 Python 脚本，统计目录下各类文件的数量，并加上中文注释。", []),
    ("看看 src/config.py 里数据库的超时是多少。", [_READ]),
    ("Write an encyclopedia entry on the Hanseatic League, with dates and places.", []),
    (
        "Write SQL for each customer's three largest orders, and a Bash script that runs it daily.",
        [],
    ),
    ("给同事写一封邮件，说明项目要推迟两周，并提出新的计划。", []),
    ("Explique en français, puis en espagnol, comment on fait du pain au levain.", []),
    ("Compare the arguments for and against a four-day working week, in a table.", []),
    ("In Rust, parse a CSV line with quoted fields, and return an error for a bad one.", []),
    ("写一首关于秋夜行船的诗，然后逐句赏析。", []),
    ("Describe three planets as a JSON array, with their mass, radius and moons.", []),
]
