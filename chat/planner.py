"""Turn a request into a Turn that is ready for the engine. No decoding happens here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ..engine import ContextFullError, Generation
from ..engine.cache import UNSETTLED
from ..engine.grammar import Grammar, GrammarCompiler
from ..engine.tokenizer import Tokenizer
from ..markup.formats import PLAIN
from ..markup.grammar import Constraint
from ..markup.grammar.builder import build_grammar
from ..markup.messages import Message, read_messages
from ..markup.prompt import Renderer
from ..markup.reply import ReplyParser
from ..markup.syntax import Format
from ..markup.template import Template
from ..markup.tools import read_tools
from ..native.model import Model
from ..options.sampling import Sampling, with_defaults
from ..report import LimitError, Reporter
from ..vocab.vocab import SENTENCEPIECE, Vocab
from .choice import constraint_for
from .prompt import Prompt, Prompter
from .request import Request
from .steering import Steering, thought_limit
from .turn import Turn

_PROMPT_END = 16  # tokens: more than any marker has bytes
_ALWAYS_COUNTED = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings that are fixed when a model is loaded."""

    vocab: Vocab
    template: Template | None
    format: Format
    stop_ids: Collection[int]
    sampling: Sampling
    context_size: int
    parse_special: bool


class Planner:
    """Turns requests into Turns. One thread may use it at a time, the engine's or another."""

    def __init__(self, model: Model, setup: Setup, reporter: Reporter) -> None:
        self.setup, self._reporter = setup, reporter
        self._needs_snapshots, self._has_warned = model.needs_snapshots, False
        vocab, format, parse_special = setup.vocab, setup.format, setup.parse_special
        renderer = setup.template and Renderer(
            setup.template, format, vocab.added, parse_special=parse_special
        )
        self._markers = {m: vocab.added[m] for m in format.markers if m in vocab.added}
        self._markup = renderer.tokens if renderer else vocab.control
        self._tokenizer = Tokenizer(model, vocab, self._markup, parse_special=parse_special)
        self._prompter = Prompter(renderer, self._tokenizer, setup.context_size)
        # What a model writes between its role and its answer. The template puts it back.
        self._lead = "" if not renderer else "\n " if vocab.model == SENTENCEPIECE else "\n"

    def plan(self, messages: Sequence[Message], request: Request) -> Turn:
        """The turn's grammar is not compiled yet: see `Turn.compile_grammar`."""
        messages = self._prompter.abandoned.removed_from(messages)
        format, tokenizer = self.setup.format, self._tokenizer
        tools = read_tools(request.tools)
        declarations = [tool.declaration for tool in tools]
        tools += read_tools(request.deferred_tools)
        constraint = constraint_for(request, tools, format)
        prompt = self._prompter.from_messages(read_messages(messages), declarations, request)
        if tools and not format.calls:
            self._warn_of_unparsed_calls()
        parser = ReplyParser(
            format,
            self._markers,
            tools={t.name: t.parameters for t in tools if request.tool_choice != "none"},
            prompt_end=tokenizer.spell(prompt.ids[-_PROMPT_END:]) if prompt.messages else "",
            lead=self._lead,
        )
        limit = thought_limit(request, format, tokenizer, constraint)
        grammar = constraint and self._grammar(format, constraint, thinking=parser.thinking)
        steering = Steering(parser, format, tokenizer, limit, grammar)
        turn = self._turn(prompt, request, parser, steering)
        if self._needs_snapshots:
            preamble = self._prompter.preamble_length(prompt, declarations, request)
            turn.generation.snapshots.add(min(preamble, len(prompt.ids) - 1))
        return turn

    def count(self, messages: Sequence[Message], request: Request) -> int:
        """Count the tokens of the prompt that `plan` would make, even if they do not fit."""
        declarations = [tool.declaration for tool in read_tools(request.tools)]
        drafts = read_messages(self._prompter.abandoned.removed_from(messages))
        limit = max(2 * self.setup.context_size, _ALWAYS_COUNTED)
        try:
            return len(self._prompter.from_messages(drafts, declarations, request, limit + 1).ids)
        except ContextFullError:
            raise LimitError(f"The prompt has over {limit:,} tokens, too many to count.") from None

    def plan_continuation(self, text: str | Sequence[int], request: Request) -> Turn:
        """Plan a plain continuation of a text: no template, and no markup in the reply."""
        prompter = self._prompter
        prompt = prompter.from_text(text) if isinstance(text, str) else prompter.from_ids(text)
        parser = ReplyParser(PLAIN, {}, lead="")
        constraint = constraint_for(request, [], PLAIN)
        grammar = constraint and self._grammar(PLAIN, constraint, thinking=False)
        steering = Steering(parser, PLAIN, self._tokenizer, None, grammar)
        return self._turn(prompt, request, parser, steering)

    def _turn(
        self, prompt: Prompt, request: Request, parser: ReplyParser, steering: Steering
    ) -> Turn:
        # Templates may drop every thought after the user's message, so that checkpoint lasts.
        follows_user = bool(prompt.messages) and prompt.messages[-1]["role"] == "user"
        generation = Generation(
            sequence=prompt.ids[:],
            sampling=with_defaults(request.sampling or Sampling(), self.setup.sampling),
            max_tokens=request.max_tokens,
            snapshots={len(prompt.ids) - UNSETTLED},
            is_landmark=follows_user,
        )
        return Turn(
            generation,
            prompt=prompt,
            prompter=self._prompter,
            parser=parser,
            steering=steering,
            stop_strings=request.stop_strings,
            tokenizer=self._tokenizer,
        )

    def _warn_of_unparsed_calls(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._reporter.warning(
                f"The reply format {self.setup.format.name} has no call syntax, so the model's "
                "calls will come back as text. If it has one, name it with --format."
            )

    def _grammar(
        self, format: Format, constraint: Constraint, *, thinking: bool
    ) -> Callable[[], Grammar]:
        """Return a function that compiles the grammar once. Any thread may call it."""
        start, markers = self._compiler.start, self._markers
        return cache(lambda: start(build_grammar(format, markers, constraint, thinking=thinking)))

    @cached_property
    def _compiler(self) -> GrammarCompiler:
        markers = {*self._markers.values(), *self._markup.values()}
        return GrammarCompiler(self._tokenizer.pieces, markers, self.setup.stop_ids)
