"""Derive the markers around a thought and an answer."""

from dataclasses import replace

from ..formats.syntax import Format, Thought, solid
from .pieces import UnderivableError, cut, pieces_of, trimmed
from .samples import ANSWER, THOUGHT, ReplySamples, Sample


def derived_prose(samples: ReplySamples, usual: Format) -> Format:
    """Derive a format's markers for thoughts and answers.

    `usual` has the thought to assume, for a template that leaves every thought out.
    """
    thoughtful = (samples.thoughtful_answer, samples.thoughtful_call)
    shown = next((sample for sample in thoughtful if sample and THOUGHT in sample.reply), None)
    thought = _thought(shown) if shown else usual.thought
    leads, hidden = [], []
    for sample in filter(None, (samples.answer, samples.thoughtful_answer)):
        before, after = cut(after_thought(sample.reply, thought), ANSWER)
        leads.append(before.lstrip())
        hidden += solid((*pieces_of(before), *pieces_of(after)))
    markers = (thought.open, thought.close) if thought else ()
    lead = next(filter(None, leads), None)
    return replace(
        usual,
        thought=thought,
        answer_open=lead,
        decorations=tuple(
            piece for piece in dict.fromkeys(hidden) if piece not in (*markers, lead)
        ),
    )


def after_thought(reply: str, thought: Thought | None) -> str:
    """Return the part of a reply that follows its thought."""
    if thought is None:
        return reply
    if THOUGHT in reply or reply.lstrip().startswith((thought.open, thought.close)):
        _, close, rest = reply.partition(thought.close)
        return rest if close else reply.lstrip().removeprefix(thought.open)
    return reply


def _thought(sample: Sample) -> Thought:
    before, after = cut(sample.reply, THOUGHT)
    opening = trimmed(pieces_of(before)) or trimmed(pieces_of(sample.prompt))[-1:]
    following = pieces_of(after.partition(ANSWER)[0])
    if not (opening and (close := solid(following)[:1])):
        raise UnderivableError
    end = following.index(close[0]) + 1
    spacing = tuple(filter(str.isspace, following[end : end + 1]))
    return Thought(open="".join(opening), close=close[0], closing=(*following[:end], *spacing))
