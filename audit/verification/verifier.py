"""Run the steps of `verify` on files, alone or against a baseline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from gguf import Keys

from ...convert.read.checkpoint.checkpoint import Checkpoint
from ...convert.read.general import template_metadata
from ...measure.corpus import Chunks
from ...measure.logits import perplexity_of, score_chunks
from ...measure.quality import ChunkScores, Quality, quality_of
from ...measure.runner import Runner, open_tokenizer, running, why_unloadable
from ...measure.sample_text import TEXT
from ...measure.statistics import Estimate
from ...model.model_file import TOOL_TEMPLATE, ModelFile
from ...options.running import DeviceOptions
from ...report import Reporter
from . import limits, oracle, rows, stopping, tokens
from .baseline import Baseline
from .behaviour import behaviour_of
from .outcome import StepResult, judged, skipped
from .replies import CaseReply, chatting, reply_to_cases, takes_tools
from .results import Verification

SOURCE_STEPS = (tokens.NAME, rows.NAME)
_PROBE_TOKENS = 96
_WANTED_ERROR = 0.05  # of the KL divergence
_LEAST_ERROR = 1e-5  # the rounding of saved logits is of this order
_CALL_TOKENS = (
    "<tool_call>",
    "<|tool_call|>",
    "<|tool_call>",
    "<|tool_call_start|>",
    "[TOOL_CALLS]",
)


@dataclass
class Examination:
    """What running one file has shown, before its figures are judged."""

    model: ModelFile
    steps: list[StepResult]
    """Those that need no more than the file and its source. Only `loading`, if that failed."""
    scores: list[ChunkScores] | None = None
    perplexity: Estimate | None = None
    stopping: StepResult | None = None
    replies: tuple[CaseReply, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Verifier:
    """Runs one file at a time, and judges what it saw."""

    checkpoint: Checkpoint | None
    devices: DeviceOptions
    reporter: Reporter
    behaviour: bool = True
    transformers: bool = False

    def against(
        self, baseline: Baseline, models: Sequence[ModelFile], max_kls: Sequence[float | None]
    ) -> list[Verification]:
        """Verify files on the same chunks of a baseline's text, each with its limit.

        The first chunks show how many the least sure figure needs, and all files then get those.
        """
        found = [self.examine(model, baseline) for model in models]
        qualities = filter(None, (_quality(each, baseline) for each in found))
        needed = max(map(_chunks_needed, qualities), default=0)
        baseline.count = min(max(needed, baseline.count), len(baseline.text.chunks))
        for each in found:
            self._score_the_rest(each, baseline)
        return [self.judge(*pair, baseline) for pair in zip(found, max_kls, strict=True)]

    def examine(
        self, model: ModelFile, baseline: Baseline | None = None, chunks: Chunks | None = None
    ) -> Examination:
        """Run a file: on the baseline's chunks, or else on these for its perplexity."""
        if cause := why_unloadable(model):
            return Examination(model, [judged("loading", False, cause)])
        places = baseline.logits() if baseline else []
        self.reporter.notice(f"Verifying {model.path.name}.")
        respelled = " once its keys are respelled, as `repair` does" * bool(model.spelling)
        found = Examination(model, [judged("loading", True, f"llama.cpp loads it{respelled}.")])
        found.steps += self._compare_with_source(model)
        if model.is_mtp_alone:
            found.steps.append(skipped("logits", "It is an MTP layer, which does not run alone."))
            found.steps += [skipped(limits.BASELINE, "It has no logits.")] if baseline else []
            return found
        text = baseline.text.chunks if baseline else chunks
        size = max(_PROBE_TOKENS, 0 if text is None else text.shape[1])
        exact, reporter = self.transformers and text is None, self.reporter
        with running(model, self.devices, size, reporter, exact=exact, may_prefer=True) as runner:
            found.steps += self._probe(model, runner)
            if baseline:
                found.scores = score_chunks(runner, places, reporter)
            elif chunks is not None:
                found.perplexity = perplexity_of(runner, chunks, reporter)
        if model.template is None:
            found.stopping = skipped(stopping.NAME, "It has no chat template.")
            return found
        with chatting(model, self.devices, reporter) as runtime:
            found.stopping = stopping.try_chat(model, runtime)
            found.replies = reply_to_cases(runtime, reporter) if self.behaviour else ()
        return found

    def judge(
        self, found: Examination, max_kl: float | None = None, baseline: Baseline | None = None
    ) -> Verification:
        """Hold a file's figures to their limits."""
        model, steps, perplexity = found.model, list(found.steps), found.perplexity
        size = sum(shard.header.file_size for shard in model.shards)
        if found.stopping is None:
            return Verification(str(model), tuple(steps), size=size)
        quality = baseline and _quality(found, baseline)
        if baseline:
            steps.append(limits.judge_divergence(quality, max_kl))
            perplexity = quality and Estimate(quality.perplexity, quality.perplexity_error)
        elif perplexity:
            is_finite = math.isfinite(perplexity.value)
            steps.append(judged("perplexity", is_finite, f"It is {perplexity:.3f}."))
        steps.append(found.stopping)
        their_replies = baseline.replies if baseline else ()
        ours = behaviour_of(found.replies, their_replies) if found.replies else None
        theirs = behaviour_of(their_replies) if their_replies else None
        if ours:
            sign = None if ours.tools else self._tool_sign(model, bool(theirs and theirs.tools))
            steps += limits.judge_behaviour(ours, theirs, found.replies, sign)
        else:
            cause = "It has no chat template." if self.behaviour else "--no-behaviour was given."
            steps += [skipped(name, cause) for name in limits.BEHAVIOUR_STEPS]
        return Verification(
            str(model),
            tuple(steps),
            quality,
            *(perplexity or (None, None)),
            size=size,
            behaviour=ours,
            baseline_behaviour=theirs,
            replies={reply.request: reply.text for reply in found.replies},
        )

    def _score_the_rest(self, found: Examination, baseline: Baseline) -> None:
        if not found.scores or not (places := baseline.logits()[len(found.scores) :]):
            return
        size, reporter = baseline.text.chunks.shape[1], self.reporter
        reporter.notice(f"Measuring {found.model.path.name} on more text, for a smaller error.")
        with running(found.model, self.devices, size, reporter, may_prefer=True) as runner:
            more = score_chunks(runner, places, reporter)
        found.scores = more and found.scores + more

    def _compare_with_source(self, model: ModelFile) -> list[StepResult]:
        if (checkpoint := self.checkpoint) is None:
            return [skipped(step, "It needs --source.") for step in SOURCE_STEPS]
        return [
            tokens.compare_token_ids(model, checkpoint.tokenizer),
            rows.compare_rows(model, checkpoint, self.reporter),
        ]

    def _probe(self, model: ModelFile, runner: Runner) -> Iterator[StepResult]:
        with open_tokenizer(model) as (_, tokenizer):
            ids = [*tokenizer.text_prefix, *tokenizer.encode(TEXT)][:_PROBE_TOKENS]
        logits = np.array([row.copy() for row in runner.logits(ids)])
        if not np.isfinite(logits).all():
            yield judged("logits", False, "Some are a NaN or an infinity. Try `check --deep`.")
        elif not np.ptp(logits, axis=1).any():
            yield judged("logits", False, "Every token is as likely as any other.")
        else:
            yield judged("logits", True, f"They are finite over {len(ids)} tokens.")
            if self.checkpoint and self.transformers:
                yield oracle.compare_logits(model, self.checkpoint, ids, logits)

    def _tool_sign(self, model: ModelFile, baseline_takes_tools: bool) -> str | None:
        """Say what shows that a model is meant to call tools. Its source has the last word."""
        templates = template_metadata(self.checkpoint.templates()) if self.checkpoint else {}
        if source := templates.get(TOOL_TEMPLATE) or templates.get(Keys.Tokenizer.CHAT_TEMPLATE):
            return (
                "the source's takes them" if takes_tools(model.template_of(str(source))) else None
            )
        if baseline_takes_tools:
            return "the baseline's takes them"
        marker = next((token for token in _CALL_TOKENS if token in model.vocab.added), None)
        return marker and f"its vocabulary has {marker}"


def _quality(found: Examination, baseline: Baseline) -> Quality | None:
    return quality_of(found.scores, baseline.text.domains) if found.scores else None


def _chunks_needed(quality: Quality) -> int:
    """How many chunks would give the wanted error, with as many of each domain."""
    wanted, domains = max(_WANTED_ERROR * quality.kl_divergence, _LEAST_ERROR), len(quality.domains)
    needed = quality.chunks * (quality.kl_divergence_error / wanted) ** 2
    return domains * math.ceil(needed / domains) if quality.chunks < needed < math.inf else 0
