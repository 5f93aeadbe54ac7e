"""Build a reply's grammar in a worker process, and try it there.

A schema can make llguidance overflow its stack, or take minutes and gigabytes. Only a process can
be limited in those, so the caller compiles only a grammar that has already passed here.
"""

import pickle
import signal
import threading
from base64 import b64decode, b64encode
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from llguidance import LLMatcher, LLParserLimits

from ...report import GlmtoolError, LimitError
from ...system.process import WorkerPool
from ...system.worker import answer, requests, set_limits
from ..formats.syntax import Format
from .relaxing import enforceable
from .reply import Constraint, reply_grammar
from .rules import schema_grammar
from .shapes import UnsupportedSchemaError

MAX_SECONDS = 5.0
MAX_MEMORY = 2 << 30
BUILDERS = 4
PARSER_LIMITS = LLParserLimits(verbose_errors=False)
_STACK_SIZE = 6 << 20  # less than the caller's, so that what fits here also fits there

_workers = WorkerPool(__spec__.name, BUILDERS)


def build_grammar(
    format: Format, tokens: Mapping[str, int], constraint: Constraint, *, thinking: bool
) -> str:
    """Return what `reply_grammar` does, once llguidance has accepted it within the limits."""
    schema = None if constraint.schema is None else dict(constraint.schema)
    request = pickle.dumps((format, dict(tokens), replace(constraint, schema=schema), thinking))
    result = _workers.ask(b64encode(request).decode(), MAX_SECONDS)
    if "refusal" in result:
        raise UnsupportedSchemaError(result["refusal"])
    if "error" in result:
        raise LimitError(
            f"The schemas are too complex to compile: {result['error']}.",
            "Simplify them, or enforce fewer tools.",
        )
    return result["grammar"]


def short_cause(message: str) -> str:
    """Shorten llguidance's message. Positions in our grammar would mean nothing to the caller."""
    line = message.partition("\n")[0]
    cause = line.rpartition("failed to compile JSON schema: ")[2]
    if cause.endswith(":"):  # a pattern and a caret follow, and then the reason
        cause += message.partition("\nerror:")[2].partition("\n")[0]
    if "coerce_one_of" in cause:
        return "oneOf has alternatives that may overlap. Use anyOf"
    return cause[:300].rstrip(". ")


def _validated(grammar: str, what: str) -> str:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=PARSER_LIMITS)
    if failed:
        raise UnsupportedSchemaError(f"{what} is not supported: {short_cause(messages[0])}.")
    return grammar


def _build(
    format: Format, tokens: dict[str, int], constraint: Constraint, thinking: bool
) -> dict[str, str]:
    try:
        tools = {
            name: schema if name in constraint.strict else enforceable(schema)
            for name, schema in constraint.tools.items()
        }
        constraint = replace(constraint, tools=tools)
        alone = {schema_grammar(schema): what for what, schema in constraint.schemas.items()}
        for grammar, what in alone.items():  # first each by itself, so that an error names it
            _validated(grammar, what)
        grammar = reply_grammar(format, tokens, constraint, thinking=thinking)
        return {"grammar": _validated(grammar, "A schema")}
    except GlmtoolError as error:
        return {"refusal": str(error)}
    except RecursionError:
        return {"error": "their references are nested too deeply"}
    except MemoryError:
        return {"error": f"they need more than the limit of {MAX_MEMORY >> 30} GiB"}
    except (TypeError, ValueError, AttributeError) as error:  # a keyword that llguidance skipped
        return {"refusal": f"A schema has a keyword with a value of the wrong type: {error}."}


if __name__ == "__main__":
    set_limits(MAX_MEMORY)
    threading.stack_size(_STACK_SIZE)
    # Only a signal that reaches the main thread wakes it.
    block = partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGPROF])
    with ThreadPoolExecutor(1, initializer=block) as thread:
        # Processor time counts, so that a busy machine does not refuse a good schema.
        for pickled in requests(counts_cpu_time=True):
            answer(thread.submit(_build, *pickle.loads(b64decode(pickled))).result())
