"""Read the bodies of /api/chat and /api/generate as a chat completion's fields and messages."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ....markup.messages.pictures import image_part
from ...errors import unusable
from ..dialect import Json
from ..fields import ChatFields
from ..openai.choices import MAX_ALTERNATIVES

# These say how Ollama loads a model or shifts its context, and change no reply that fits.
_HARMLESS_OPTIONS = (
    *("num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "low_vram", "f16_kv"),
    *("use_mmap", "use_mlock", "penalize_newline", "mirostat_tau", "mirostat_eta"),
)


class OllamaFields(BaseModel):
    """The fields that /api/chat and /api/generate share.

    A model's name may end in `:latest`. In a response, `load_duration` is always 0.
    """

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool | None = None
    format: Literal["", "json"] | Json | None = None
    options: Json | None = None
    """Those that say how to load a model have no effect, and `num_ctx` is one of them."""
    think: bool | str | None = None
    tools: list[Any] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)

    def as_chat(self) -> ChatFields:
        """Return the same as a chat completion's fields. Unknown ones stay, to be logged."""
        options = {k: v for k, v in (self.options or {}).items() if k not in _HARMLESS_OPTIONS}
        limit = options.pop("num_predict", None)
        schema = {"type": "object"} if self.format == "json" else self.format or None
        thinking = {
            "reasoning_effort" if isinstance(self.think, str) else "enable_thinking": self.think
        }
        return ChatFields.model_validate(
            {
                **(self.model_extra or {}),
                **options,
                **thinking,
                "stream": self.stream is not False,
                "max_tokens": -1
                if limit in (0, -2)
                else limit,  # to Ollama, these are no limit too
                "json_schema": schema,
                "tools": self.tools and list(map(_in_the_usual_order, self.tools)),
            }
        )


class OllamaChatFields(OllamaFields):
    """The body of /api/chat."""

    messages: list[Json]
    """With none, the request only loads its model, or unloads it if `keep_alive` is 0."""


class GenerateFields(OllamaFields):
    """The body of /api/generate. `template` and `context` get a 400."""

    prompt: str = ""
    suffix: str | None = None
    system: str | None = None
    images: list[str] | None = None
    raw: bool | None = None
    """Use no template. The prompt may then spell control tokens."""
    template: str | None = None
    context: list[int] | None = None

    def require_supported(self) -> None:
        if self.template:
            raise unusable("template", "the model's own is used, or --chat-template-file")
        if self.context:
            raise unusable("context", "send the earlier turns as messages, to /api/chat")
        if self.images and (self.raw or self.suffix):
            raise unusable("images", "they need a prompt that is not raw, and has no suffix")

    @property
    def messages(self) -> list[Json]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.prompt, "images": self.images}]


def read_history(messages: list[Json]) -> Iterator[Json]:
    """Yield the messages in OpenAI's shape. A result belongs to the first open call of its name."""
    unanswered: list[tuple[object, str]] = []
    for index, given in enumerate(messages):
        message = {**given, "content": given.get("content") or ""}
        images, name = message.pop("images", None) or [], message.pop("tool_name", None)
        if not (isinstance(images, list) and all(isinstance(each, str) for each in images)):
            raise unusable(f"messages[{index}]", "its images must be a list of texts in base64")
        if images:
            message["content"] = [*map(image_part, map(_as_url, images)), message["content"]]
        if isinstance(calls := message.get("tool_calls"), list):
            calls = [_with_id(call, f"{index:05}{n:04}") for n, call in enumerate(calls)]
            message["tool_calls"], unanswered = calls, list(filter(None, map(_name_and_id, calls)))
        elif call := next((each for each in unanswered if name and each[0] == name), None):
            unanswered.remove(call)
            message["tool_call_id"] = message.get("tool_call_id") or call[1]
        yield message


def _as_url(image: str) -> str:
    return image if image.startswith("data:") else f"data:;base64,{image}"


def _with_id(call: Any, id: str) -> Any:
    return {**call, "id": call.get("id") or id} if isinstance(call, dict) else call


def _name_and_id(call: Any) -> tuple[object, str] | None:
    match call:
        case {"id": id, "function": {"name": name}}:
            return name, id
    return None


def _in_the_usual_order(tool: Any) -> Any:
    """Ollama's Python client puts `required` before `properties`, and templates print the order."""
    match tool:
        case {"function": {"parameters": {"required": required} as parameters} as function}:
            keys = list(parameters)
            if keys[-2:] == ["required", "properties"]:
                rest = {key: parameters[key] for key in keys if key != "required"}
                return {
                    **tool,
                    "function": {**function, "parameters": rest | {"required": required}},
                }
    return tool
