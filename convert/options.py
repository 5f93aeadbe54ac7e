"""What the caller may choose about a conversion."""

from dataclasses import dataclass

from .checkpoint.config import Config


@dataclass(frozen=True, kw_only=True)
class Options:
    vocab_only: bool = False
    mtp: bool = True
    pre_tokenizer: str | None = None
    chatglm_version: int | None = None
    chat_template: str | None = None
    """Jinja source."""
    eog: tuple[str | int, ...] = ()
    overrides: Config | None = None
