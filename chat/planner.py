"""Turn a request into a Turn that is ready for the engine. No decoding happens here."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

from ..engine import ContextFullError, Generation
from ..engine.cache import UNSETTLED
from ..engine.grammar import Grammar, GrammarCompiler
from ..engine.tokenizer import Tokenizer
from ..engine.tokens import Tokens, token_array
from ..markup.formats.known import PLAIN
from ..markup.formats.syntax import Format
from ..markup.grammar.builder import build_grammar
from ..markup.grammar.reply import Constraint
from ..markup.history.prompt import Renderer
from ..markup.messages.pictures import See
from ..markup.messages.reading import Message
from ..markup.messages.tools import read_tools
from ..markup.reply.parser import ReplyParser
from ..markup.templates.template import Template, TemplateError
from ..model.infill import InfillMarkers
from ..native.model import Model
from ..options.sampling import RANDOM_SEED, Sampling, with_defaults
from ..report import LimitError, Reporter, UnsupportedError, excerpt
from ..vocab.vocab import SENTENCEPIECE, Vocab
from .choice import constraint_for
from .infill import Gap, infill_prompt
from .loops.guard import LoopGuard
from .loops.wanted import WantedRepetition
from .prompt import Prompt, Prompter
from .reply_store import ReplyStore
from .request import Request
from .steering import Steering, prefilled_ids, thought_limit
from .turn import Turn

_PROMPT_END = 128  # tokens: more than any marker has bytes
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
    reply_limit: int | None = None
    see: See | None = None
    """Set if the model has a projector."""
    infill: InfillMarkers | None = None


class Planner:
    """Turns requests into Turns. Several threads may use it at once."""

    def __init__(
        self, model: Model, setup: Setup, reporter: Reporter, store: ReplyStore | None = None
    ) -> None:
        self.setup = setup
        self._needs_snapshots = model.needs_snapshots
        self._notice_once = lru_cache(64)(reporter.notice)
        self._warn_once = lru_cache(64)(reporter.warning)
        vocab, format, parse_special = setup.vocab, setup.format, setup.parse_special
        renderer = setup.template and Renderer(
            setup.template,
            format,
            vocab.added,
            parse_special=parse_special,
            on_refusal=self._report_refusal,
        )
        self._markers = {m: vocab.added[m] for m in format.markers if m in vocab.added}
        self._markup = renderer.tokens if renderer else vocab.control
        infill = {
            vocab.tokens[token]: token for token in (setup.infill.tokens if setup.infill else ())
        }
        self._infill_spellings = tuple(infill)
        self.tokenizer = Tokenizer(model, vocab, self._markup | infill, parse_special=parse_special)
        self._prompter = Prompter(renderer, self.tokenizer, setup.context_size, store, setup.see)
        # What a model writes between its role and its answer. The template puts it back.
        self._lead = "" if not renderer else "\n " if vocab.model == SENTENCEPIECE else "\n"

    def plan(self, messages: Sequence[Message], request: Request, count: int = 1) -> list[Turn]:
        """Plan `count` replies. No grammar is compiled yet: see `Turn.compile_grammar`."""
        format, tokenizer = self.setup.format, self.tokenizer
        tools = read_tools(request.tools)
        declarations = [tool.declaration for tool in tools]
        tools += read_tools(request.deferred_tools)
        constraint = constraint_for(request, tools, format)
        prompt = self._prompter.from_messages(messages, declarations, request)
        if tools:
            self._report_borrowed_syntax()
        new_parser = partial(
            ReplyParser,
            format,
            self._markers,
            tools={t.name: t.parameters for t in tools if request.tool_choice != "none"},
            prompt_end=tokenizer.spell(prompt.ids[-_PROMPT_END:]) if prompt.messages else "",
            lead=self._lead,
            prefill=prompt.prefill,
            is_constrained=constraint is not None,
        )
        turns = self._turns(prompt, request, count, format, constraint, new_parser)
        if self._needs_snapshots:
            preamble = self._prompter.preamble_length(prompt, declarations, request)
            for turn in turns:
                turn.generation.snapshots.add(min(preamble, len(prompt.ids) - 1))
        return turns

    def plan_continuation(
        self,
        text: str | Sequence[int],
        request: Request,
        count: int = 1,
        *,
        parse_special: bool | None = None,
    ) -> list[Turn]:
        """Plan plain continuations of a text: no template, and no markup in the reply."""
        if isinstance(text, str):
            prompt = self._prompter.from_text(text, parse_special=parse_special)
        else:
            prompt = self._prompter.from_ids(text)
        constraint = constraint_for(request, [], PLAIN)
        new_parser = partial(ReplyParser, PLAIN, {}, lead="")
        return self._turns(prompt, request, count, PLAIN, constraint, new_parser)

    def plan_infill(self, gap: Gap, request: Request, count: int = 1) -> tuple[list[Turn], bool]:
        """Plan what goes into a gap. Also returns whether code far from it was left out."""
        if not (markers := self.setup.infill):
            raise UnsupportedError(
                "This model has no tokens for filling in the middle.",
                "Use a model for code, such as CodeGeeX4, or leave the suffix out.",
            )
        size = self.setup.context_size
        ids, stem, is_truncated = infill_prompt(gap, markers, self.tokenizer, size - size // 8)
        request = replace(request, stop=(*request.stop_strings, *self._infill_spellings))
        turns = self.plan_continuation(ids, request, count)
        for turn in turns:
            turn.generation.stem = stem
            turn.generation.snapshots = {stem}
        return turns, is_truncated

    def prompt_ids(self, messages: Sequence[Message], request: Request) -> Tokens:
        """Return the prompt that `plan` would make, even if it does not fit."""
        declarations = [tool.declaration for tool in read_tools(request.tools)]
        with self._beyond_the_context() as room:
            return self._prompter.from_messages(messages, declarations, request, room).ids

    def text_ids(self, text: str, *, parse_special: bool) -> Tokens:
        """Return the ids of a text, with no token put before it."""
        segments = self.tokenizer.raw_segments(text, parse_special)
        with self._beyond_the_context() as room:
            return self.tokenizer.encode_prompt(segments, room) if text else token_array()

    @contextmanager
    def _beyond_the_context(self) -> Iterator[int]:
        limit = max(2 * self.setup.context_size, _ALWAYS_COUNTED)
        try:
            yield limit + 1
        except ContextFullError:
            raise LimitError(f"The prompt has over {limit:,} tokens, too many to count.") from None

    def _turns(
        self,
        prompt: Prompt,
        request: Request,
        count: int,
        format: Format,
        constraint: Constraint | None,
        new_parser: Callable[[], ReplyParser],
    ) -> list[Turn]:
        tokenizer, parsers = self.tokenizer, [new_parser() for _ in range(count)]
        generations = [self._generation(prompt, request, number) for number in range(count)]
        tokenizer.require_known(request.logit_bias)
        limit = thought_limit(request, format, tokenizer, constraint)
        grammar = constraint and self._grammar(format, constraint, prompt, parsers[0].thinking)
        return [
            Turn(
                generation,
                prompt=prompt,
                prompter=self._prompter,
                parser=parser,
                new_parser=new_parser,
                steering=Steering(parser, format, tokenizer, limit, grammar and cache(grammar)),
                guard=self._guard(prompt, request, generation.sampling),
                request=request,
                tokenizer=tokenizer,
            )
            for generation, parser in zip(generations, parsers, strict=True)
        ]

    def _guard(self, prompt: Prompt, request: Request, sampling: Sampling) -> LoopGuard | None:
        """A text that is continued or scored has to be the model's own, so it gets none."""
        if sampling.loop_guard is False or not prompt.messages or request.alternatives is not None:
            return None
        tokenizer = self.tokenizer
        wanted = WantedRepetition(
            prompt.messages,
            lambda: tokenizer.spell(token for token in prompt.ids if token >= 0),
            request.schema,
        )
        has_schema = request.schema is not None
        return LoopGuard(wanted, tokenizer.piece, self.setup.stop_ids, has_schema=has_schema)

    def _generation(self, prompt: Prompt, request: Request, number: int) -> Generation:
        sampling = with_defaults(request.sampling or Sampling(), self.setup.sampling)
        if sampling.is_seeded:  # or the replies would all be the same
            sampling = replace(sampling, seed=((sampling.seed or 0) + number) % RANDOM_SEED)
        limits = [n for n in (request.max_tokens, self.setup.reply_limit) if n is not None]
        return Generation(
            sequence=prompt.ids[:],
            sampling=sampling,
            max_tokens=min(limits, default=None),
            logit_bias=request.logit_bias,
            alternatives=request.alternatives,
            prompt_scores=[] if request.scores_prompt else None,
            tiles=prompt.tiles,
            snapshots={len(prompt.ids) - UNSETTLED},
            # Templates may drop every thought after the user's message, so that checkpoint lasts.
            is_landmark=bool(prompt.messages) and prompt.messages[-1]["role"] == "user",
        )

    def _report_borrowed_syntax(self) -> None:
        format = self.setup.format
        if format.is_generic:
            where = "the system message" if format.describes_tools else "the template's own words"
            self._notice_once(
                "The chat template shows no syntax for calls that glmtool can read. The tools are "
                f"described in {where}, and the model is asked for JSON in <tool_call>."
            )
        elif not format.calls:
            self._warn_once(
                f"The reply format {format.name} has no call syntax, so the model's calls will "
                "come back as text. Leave out --format."
            )

    def _report_refusal(self, refusal: TemplateError) -> None:
        self._notice_once(
            f"The chat template refused a history ({excerpt(refusal.reason, 200)}), "
            "so it was given the same in a plainer form."
        )

    def _grammar(
        self, format: Format, constraint: Constraint, prompt: Prompt, thinking: bool
    ) -> Callable[[], Grammar]:
        """Return a function that starts a reply's grammar. Any thread may call it."""
        start, markers = self._compiler.start, self._markers
        build = cache(partial(build_grammar, format, markers, constraint, thinking=thinking))
        written = prefilled_ids(prompt.prefill, format, self.tokenizer)
        return lambda: start(build(), written)

    @cached_property
    def _compiler(self) -> GrammarCompiler:
        markers = {*self._markers.values(), *self._markup.values()}
        return GrammarCompiler(self.tokenizer.pieces, markers, self.setup.stop_ids)
