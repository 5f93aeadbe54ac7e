"""Turn a request into a Turn that is ready for the engine. No decoding happens here."""

from collections.abc import Collection, Sequence
from functools import cached_property

from ..markup.grammar import Constraint, reply_grammar, schema_grammar
from ..markup.messages import Message, read_messages
from ..markup.prompt import Renderer
from ..markup.reply import ReplyParser
from ..markup.syntax import Format
from ..markup.template import Template
from ..markup.tools import Tool, read_tools
from ..native.model import Model
from ..native.sampler import Sampling, with_defaults
from ..report import GlmtoolError, Reporter
from ..vocab.vocab import SENTENCEPIECE, Vocab
from .choice import constraint_for
from .engine.grammar import Grammar, GrammarCompiler
from .request import Request
from .steering import Steering, thought_limit
from .tokenizer import Tokenizer
from .turn import Turn

_PROMPT_END = 16  # tokens: more than any marker has bytes


class Planner:
    def __init__(
        self,
        model: Model,
        vocab: Vocab,
        template: Template | None,
        format: Format,
        *,
        stop_ids: Collection[int],
        sampling: Sampling,
        parse_special: bool,
        reporter: Reporter,
    ) -> None:
        self.format, self._stop_ids, self._sampling = format, stop_ids, sampling
        self._reporter, self._has_warned = reporter, False
        self._renderer = template and Renderer(
            template, format, vocab.added, parse_special=parse_special
        )
        self._markers = {m: vocab.added[m] for m in format.markers if m in vocab.added}
        self._markup = self._renderer.tokens if self._renderer else vocab.control
        self.tokenizer = Tokenizer(model, vocab, self._markup)
        # What a model writes between its role and its answer. The template puts it back.
        self._lead = "" if template is None else "\n " if vocab.model == SENTENCEPIECE else "\n"

    @property
    def has_template(self) -> bool:
        return self._renderer is not None

    def plan(self, messages: Sequence[Message], request: Request) -> Turn:
        format, tokenizer = self.format, self.tokenizer
        tools = read_tools(request.tools)
        constraint = constraint_for(request, tools, format)
        prompt = self._prompt(messages, tools, request)
        parser = ReplyParser(
            format,
            self._markers,
            tools={t.name: t.parameters for t in tools if request.tool_choice != "none"},
            prompt_end=tokenizer.spell(prompt[-_PROMPT_END:]) if self._renderer else "",
            lead=self._lead,
        )
        limit = thought_limit(request, format, tokenizer, constraint)
        grammar = constraint and self._grammar(constraint, parser.thinking)
        return Turn(
            prompt=prompt,
            sampling=with_defaults(request.sampling or Sampling(), self._sampling),
            max_tokens=request.max_tokens,
            parser=parser,
            steering=Steering(parser, format, tokenizer, limit, grammar),
            stop_strings=request.stop_strings,
            tokenizer=tokenizer,
        )

    def _prompt(self, given: Sequence[Message], tools: list[Tool], request: Request) -> list[int]:
        messages = read_messages(given)
        if self._renderer is None:
            if tools or any("tool_calls" in message for message in messages):
                raise GlmtoolError(
                    "The model has no chat template, so it cannot take tools. "
                    "Give it one with --chat-template-file."
                )
            text = "\n\n".join(message["content"] for message in messages)
            return self.tokenizer.text_prefix + self.tokenizer.encode(text)
        segments = self._renderer.segments(
            messages,
            [tool.declaration for tool in tools],
            request.variables,
            keep_thoughts=request.thinking.preserve,
        )
        if tools and not (self.format.calls or self._has_warned):
            self._has_warned = True
            self._reporter.warning(
                f"The reply format {self.format.name} has no call syntax, so the model's calls "
                "will come back as text. If it has one, name it with --format."
            )
        # As in transformers, a BOS is the template's to write. Adding one here could double it.
        return self.tokenizer.encode_segments(segments)

    def _grammar(self, constraint: Constraint, thinking: bool) -> Grammar:
        compiler = self._compiler
        if constraint.schema is not None:
            compiler.check(schema_grammar(constraint.schema), "The schema")
        for name, parameters in constraint.tools.items():
            compiler.check(schema_grammar(parameters), f"The schema of {name}")
        return compiler.start(
            reply_grammar(self.format, self._markers, constraint, thinking=thinking)
        )

    @cached_property
    def _compiler(self) -> GrammarCompiler:
        markers = {*self._markers.values(), *self._markup.values()}
        return GrammarCompiler(self.tokenizer.pieces, markers, self._stop_ids)
