"""The shapes that OpenAI's two APIs have in common."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence

from ....chat.turn import Turn
from ....native.experts import ExpertReads
from ...errors import ApiError
from ..dialect import Exchange, Json, frame

KEEP_ALIVE_FRAME = ": keep-alive\n\n"
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_document(error: ApiError) -> Json:
    """Write an error in OpenAI's shape."""
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    return {
        "error": {"message": str(error), "type": kind, "param": error.field, "code": error.code}
    }


class ChoiceExchange(Exchange):
    """What chat completions and completions share: a list of choices in an envelope."""

    def __init__(self, prefix: str, kind: str, model: str, prompts: int = 1) -> None:
        """The turns are those of `prompts` prompts, with the same number for each."""
        id, created = f"{prefix}-{secrets.token_hex(12)}", int(time.time())
        self._envelope = {"id": id, "object": kind, "created": created, "model": model}
        self._prompts = prompts

    def whole(self, choices: Iterable[Json]) -> Json:
        """Return the response that holds these choices."""
        numbered = [_choice(index, fields) for index, fields in enumerate(choices)]
        return {**self._envelope, "choices": numbered, **self._totals()}

    def chunk(self, index: int, fields: Json) -> str:
        """Return the frame that adds these fields to one choice."""
        timings = {"timings": timings_of([self.turns[index]])} if "finish_reason" in fields else {}
        return frame({**self._envelope, "choices": [_choice(index, fields)], **timings})

    def closing(self) -> Iterator[str]:
        if self.fields.streams_usage:
            yield frame({**self._envelope, "choices": [], **self._totals()})
        yield "data: [DONE]\n\n"

    def keep_alive(self) -> str:
        return KEEP_ALIVE_FRAME

    def error_frame(self, error: ApiError) -> str:
        return frame(error_document(error))

    def _totals(self) -> Json:
        """A prompt counts once, however many replies it has."""
        usages = [turn.usage for turn in self.turns]
        firsts = usages[:: len(usages) // self._prompts]
        prompt = sum(usage.prompt_tokens for usage in firsts)
        completion = sum(usage.completion_tokens for usage in usages)
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(u.cached_tokens for u in firsts)},
            "completion_tokens_details": {
                "reasoning_tokens": sum(usage.reasoning_tokens for usage in usages)
            },
        }
        return {"usage": usage, "timings": timings_of(self.turns)}


def _choice(index: int, fields: Json) -> Json:
    return {"index": index, "logprobs": None, "finish_reason": None, **fields}


def timings_of(turns: Sequence[Turn]) -> Json:
    """Return llama-server's `timings`. Those of several replies are added up."""
    runs = [turn.generation for turn in turns]
    cached = sum(run.cached_tokens for run in runs)
    read = sum(run.prompt_tokens for run in runs) - cached
    phases = {
        "prompt": (read, sum(r.prompt_seconds for r in runs)),
        "predicted": (sum(r.completion_tokens for r in runs), sum(r.reply_seconds for r in runs)),
    }
    timings: Json = {"cache_n": cached}
    for phase, (count, seconds) in phases.items():
        timings |= {
            f"{phase}_n": count,
            f"{phase}_ms": 1000 * seconds,
            f"{phase}_per_token_ms": 1000 * seconds / count if count else 0.0,
            f"{phase}_per_second": count / seconds if seconds else 0.0,
        }
    if (reads := sum((run.expert_reads for run in runs), ExpertReads())).needed:
        timings |= {"expert_miss_share": reads.miss_share, "expert_bytes_read": reads.bytes}
    return timings
