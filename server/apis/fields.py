"""The request fields that every API takes: OpenAI's, with llama-server's additions."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ...chat import Sampling, Thinking
from ...chat.choice import schema_of
from ...chat.request import Request
from ...options.sampling import with_defaults
from ...report import excerpt
from ..errors import ApiError
from .samplers import with_only

_SEEDS = 2**32 - 1  # the next one means "at random" to llama.cpp

# Fields of OpenAI, llama-server and vLLM that would change the answer, with the values that do not.
# An API that has one of them declares it.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["n", "best_of", "n_cmpl", "tfs_z"], (1,)),
    **dict.fromkeys(["logit_bias", "lora", "stop_token_ids", "bad_words", "functions"], ({}, [])),
    **dict.fromkeys(["logprobs", "top_logprobs", "n_probs", "echo", "ignore_eos"], (0,)),
    **dict.fromkeys(["mirostat", "xtc_probability", "dynatemp_range"], (0,)),
    **dict.fromkeys(["min_tokens", "use_beam_search", "continue_final_message", "top_a"], (0,)),
    **dict.fromkeys(["suffix", "grammar", "chat_template"], ("",)),
    **dict.fromkeys(["audio", "web_search_options", "moderation", "documents"], ()),
    **dict.fromkeys(["guided_json", "guided_regex", "guided_choice", "guided_grammar"], ()),
    "structured_outputs": (),
    "function_call": ("none",),
    "modalities": (["text"],),
    "top_n_sigma": (-1, 0),
    "add_generation_prompt": (True,),
}
# Fields that do not bear on the answer. Any other unknown field is accepted, and named in the log.
_HARMLESS = {
    *("model", "user", "store", "metadata", "client_metadata", "service_tier", "include"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention", "cache_control"),
    *("cache_prompt", "background", "prediction", "keep_alive", "id_slot", "t_max_prompt_ms"),
}


class StreamOptions(BaseModel):
    """OpenAI's `stream_options`."""

    include_usage: bool | None = None


class CommonFields(BaseModel):
    """The fields for sampling, length and output format, as OpenAI and llama-server name them.

    A silent stream gets a frame every 5 seconds. An error after it has begun is its last frame. Any
    request may also have Ollama's `keep_alive`, which holds until the model is unloaded.
    """

    model_config = ConfigDict(extra="allow")

    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = None
    """It wins over `max_tokens`, and that over `n_predict`. 0 only reads the prompt."""
    max_tokens: int | None = None
    n_predict: int | None = None
    stop: str | list[str] | None = None
    """These end the answer, and do not apply to a thought or a call."""
    response_format: dict[str, Any] | None = None
    json_schema: dict[str, Any] | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None
    """Another name for `repeat_penalty`."""
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    """As in llama-server, a value under 1 means the default."""
    dry_allowed_length: int | None = None
    dry_penalty_last_n: int | None = None
    dry_sequence_breakers: list[str] | None = None
    loop_guard: bool | None = None
    """False turns off the guard against endless repetition."""
    samplers: str | list[str] | None = None
    """The samplers to use, in llama.cpp's usual order. The others are turned off."""

    @model_validator(mode="after")
    def _refuse_what_cannot_be_honoured(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value is not None and value not in _UNSUPPORTED[name]:
                message = f"{name} is not supported, and is {excerpt(value)}. Leave it out."
                raise ApiError(400, message, code="unsupported_parameter", field=name)
        return self

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    @property
    def ignored(self) -> list[str]:
        """The unknown fields, such as a misspelt one or another API's."""
        given = (name for name, value in (self.model_extra or {}).items() if value is not None)
        return [name for name in given if name not in _HARMLESS and name not in _UNSUPPORTED]

    def request(self, defaults: Request) -> Request:
        """Return the settings that these fields ask for, with `defaults` for the rest."""
        limit = first_given(self.max_completion_tokens, self.max_tokens, self.n_predict)
        limit = first_given(limit, defaults.max_tokens)
        sampling = with_defaults(self._sampling(), defaults.sampling or Sampling())
        return replace(
            defaults,
            sampling=with_only(sampling, self.samplers) if self.samplers else sampling,
            max_tokens=None if limit == -1 else limit,
            stop=self.stop_strings,
            streams=bool(self.stream),
            schema=self._schema(),
        )

    def _schema(self) -> Mapping[str, Any] | None:
        in_format = schema_of(self.response_format) if self.response_format else None
        if self.json_schema is None:
            return in_format
        if in_format not in (None, {"type": "object"}, self.json_schema):
            message = "json_schema and response_format hold different schemas. Give only one."
            raise ApiError(400, message, field="json_schema")
        return self.json_schema

    def _sampling(self) -> Sampling:
        as_given = {each.name: getattr(self, each.name) for each in fields(Sampling)}
        translated = {
            "top_k": 0 if self.top_k == -1 else self.top_k,
            "repeat_penalty": first_given(self.repeat_penalty, self.repetition_penalty),
            "seed": self.seed if self.seed in (None, -1) else (self.seed or 0) % _SEEDS,
        }
        return Sampling(**as_given | translated)


class _ThinkingSwitch(BaseModel):
    """The field `thinking` of GLM's and Anthropic's APIs."""

    type: Literal["enabled", "disabled", "adaptive", "between_tools"] | None = None
    budget_tokens: int | None = None
    clear_thinking: bool | None = None


class _ReasoningOptions(BaseModel):
    """The field `reasoning` of OpenRouter's API and of Responses."""

    enabled: bool | None = None
    effort: str | None = None
    max_tokens: int | None = None
    context: str | None = None


class ChatFields(CommonFields):
    """The fields of a reply to a conversation, which add tools and thinking.

    One conversation is the same tokens in every API, so they share the cache.
    """

    tools: list[Any] | None = None
    tool_choice: str | dict[str, Any] | None = None
    """`auto`, `none`, `required`, one tool, or `allowed_tools`. All tools stay in the prompt."""
    parallel_tool_calls: bool | None = None
    """False allows one call at most. A forced call is a single one unless this is true."""
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the template. `clear_thinking: false` acts as `--preserve-thinking`."""
    enable_thinking: bool | None = None
    reasoning_effort: str | None = None
    """The template gets its nearest level, and `none` turns thinking off."""
    thinking_budget_tokens: int | None = Field(None, ge=-1)
    """The most reasoning tokens in the whole reply. `reasoning_budget_tokens` is the same."""
    reasoning_budget_tokens: int | None = Field(None, ge=-1)
    reasoning_budget_message: str | None = None
    """The last words of a thought that the budget ends. They count against it."""
    verbosity: Literal["low", "medium", "high"] | None = None
    """The template gets it."""
    thinking: _ThinkingSwitch | None = None
    """GLM's and Anthropic's switch, with `type` and `budget_tokens`."""
    reasoning: _ReasoningOptions | None = None
    """OpenRouter's and Responses' object. `"context": "all_turns"` keeps earlier thoughts."""

    def request(self, defaults: Request) -> Request:
        arguments = {"verbosity": self.verbosity} if self.verbosity else {}
        arguments |= self.chat_template_kwargs or {}
        return replace(
            super().request(defaults),
            tools=self.tools or (),
            tool_choice=self.tool_choice or "auto",
            parallel_tool_calls=self.parallel_tool_calls,
            thinking=self._thinking(defaults.thinking),
            template_arguments={**defaults.template_arguments, **arguments},
        )

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with values that another API names differently. None is skipped."""
        return self.model_copy(update={name: v for name, v in values.items() if v is not None})

    def _thinking(self, default: Thinking) -> Thinking:
        switch, options = self.thinking or _ThinkingSwitch(), self.reasoning or _ReasoningOptions()
        arguments = self.chat_template_kwargs or {}
        enabled = first_given(
            arguments.get("enable_thinking"),
            self.enable_thinking,
            options.enabled,
            switch.type and switch.type != "disabled",
        )
        effort = first_given(self.reasoning_effort, options.effort)
        budgets = (self.thinking_budget_tokens, self.reasoning_budget_tokens)
        budget = first_given(*budgets, switch.budget_tokens, options.max_tokens)
        if default.is_off and (enabled or effort or budget):  # the request asks for more
            default = Thinking(wrap_up=default.wrap_up, preserve=default.preserve)
        budget = first_given(budget, default.budget)
        by_context = {"all_turns": False, "current_turn": True}.get(options.context or "auto")
        clears = first_given(switch.clear_thinking, arguments.get("clear_thinking"), by_context)
        return Thinking(
            enabled=first_given(enabled, default.enabled),
            effort=first_given(effort, default.effort),
            budget=None if budget == -1 else budget,
            wrap_up=first_given(self.reasoning_budget_message, default.wrap_up),
            preserve=default.preserve if clears is None else not clears,
        )


def first_given(*values: Any) -> Any:
    """Return the first value that is not None."""
    return next((value for value in values if value is not None), None)
