"""The options of `check`, `repair`, `edit` and `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ..report import OptionError, excerpt
from .convert import Base, NewTemplate, Revision, SourceOptions
from .declare import Flag
from .measure import MaxKl
from .output import Force


def _parse_settings(settings: Sequence[str]) -> dict[str, str]:
    values = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key.strip() and equals):
            raise OptionError(f"--set takes KEY=VALUE, and got {excerpt(setting)}.")
        if values.setdefault(key.strip(), value) != value:
            raise OptionError(f"--set gives {key.strip()} two values.", "Leave one out.")
    return values


@dataclass(frozen=True, kw_only=True)
class ReferenceOptions:
    """The checkpoint that a GGUF is compared with."""

    source: Annotated[
        str | Path | None,
        Flag("--source CHECKPOINT", "The checkpoint that it was made from: a folder or a Hub id."),
    ] = None
    source_revision: Annotated[
        str | None, Flag("--source-revision REF", "The branch, tag or commit of the source.")
    ] = None
    base: Base = None

    @property
    def origin(self) -> SourceOptions | None:
        if self.source is None:
            return None
        return SourceOptions(
            source=self.source, revision=self.source_revision, base=self.base, stream=True
        )


@dataclass(frozen=True, kw_only=True)
class RuleOptions(ReferenceOptions):
    """What the rules of `check` and `repair` compare a GGUF with, and which of them count."""

    ignore: Annotated[
        Sequence[str], Flag("--ignore ID", "Do not report this finding.", repeats=True)
    ] = ()
    mmproj: Annotated[
        str | Path | None, Flag("--mmproj FILE", "Its projector. Default: its own, beside it.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class CheckOptions(RuleOptions):
    """The options of `check`."""

    deep: Annotated[bool, Flag("--deep", "Also read every weight.")] = False
    revision: Revision = None


@dataclass(frozen=True, kw_only=True)
class EditOptions:
    """The changes that `edit` makes."""

    values: Annotated[
        Mapping[str, Any] | None,
        Flag(
            "--set KEY=VALUE",
            "Set a key. It keeps its type, unless you write KEY=TYPE:VALUE.",
            repeats=True,
            parse=_parse_settings,
        ),
    ] = None
    remove: Annotated[Sequence[str], Flag("--remove KEY", "Remove this key.", repeats=True)] = ()
    chat_template: NewTemplate = None
    add_stops: Annotated[
        Sequence[str | int],
        Flag("--add-stop --eog TOKEN", "Also stop on this spelling or id.", repeats=True),
    ] = ()

    def __post_init__(self) -> None:
        if not (self.values or self.remove or self.chat_template or self.add_stops):
            raise OptionError("Name a change: --set, --remove, --chat-template-file or --add-stop.")


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(ReferenceOptions):
    """What `verify` compares a running GGUF with."""

    baseline: Annotated[
        str | Path | None,
        Flag(
            "--baseline FILE", "A GGUF to measure against, here or on the Hub, or its saved logits."
        ),
    ] = None
    save_logits: Annotated[
        Path | None,
        Flag(
            "--save-logits PATH", "Save the baseline's logits, or else the file's own.", writes=True
        ),
    ] = None
    max_kl: MaxKl = None
    logits: Annotated[
        bool, Flag("--logits", "Compare with transformers. Needs the verify extra.")
    ] = False
    force: Force = False

    def __post_init__(self) -> None:
        if self.baseline is None and self.max_kl is not None:
            raise OptionError("--max-kl needs a --baseline.")
