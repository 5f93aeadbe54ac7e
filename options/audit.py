"""The options of `check`, `repair`, `edit` and `verify`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..report import OptionError, excerpt
from .checks import require_one_of
from .convert import Base, NewTemplate, Revision, SourceOptions
from .declare import option, option_group, repeated, switch
from .measure import MaxKl
from .output import Force

# A file that does not load, or whose logits are not finite, is of no use to anyone.
_OVERRULABLE = ("token ids", "weights", "baseline", "stopping", "tools", "loops", "script")


def _parse_settings(settings: Sequence[str]) -> dict[str, str]:
    values = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key.strip() and equals):
            raise OptionError(f"--set takes KEY=VALUE, and got {excerpt(setting)}.")
        if values.setdefault(key.strip(), value) != value:
            raise OptionError(f"--set gives {key.strip()} two values.", "Leave one out.")
    return values


@option_group
class ReferenceOptions:
    """The checkpoint that a GGUF is compared with."""

    source: str | Path | None = option(
        "--source CHECKPOINT", "The checkpoint that it was made from: a folder or a Hub id."
    )
    source_revision: str | None = option(
        "--source-revision REF", "The branch, tag or commit of the source."
    )
    base: Base = None

    @property
    def origin(self) -> SourceOptions | None:
        if self.source is None:
            return None
        return SourceOptions(
            source=self.source, revision=self.source_revision, base=self.base, stream=True
        )


@option_group
class RuleOptions(ReferenceOptions):
    """What the rules of `check` and `repair` compare a GGUF with, and which of them count."""

    ignore: Sequence[str] = repeated("--ignore ID", "Do not report this finding.")
    mmproj: str | Path | None = option(
        "--mmproj FILE", "The projector to check with the model. Default: the one beside it."
    )


@option_group
class CheckOptions(RuleOptions):
    """The options of `check`."""

    deep: bool = switch("--deep", "Also read every weight, to find NaNs and stretches of zeros.")
    revision: Revision = None


@option_group
class EditOptions:
    """The changes that `edit` makes."""

    values: Mapping[str, Any] | None = repeated(
        "--set KEY=VALUE",
        "Set a key. It keeps its type, unless you write KEY=TYPE:VALUE.",
        default=None,
        parse=_parse_settings,
    )
    remove: Sequence[str] = repeated("--remove KEY", "Remove this key.")
    chat_template: NewTemplate = None
    add_stops: Sequence[str | int] = repeated(
        "--add-stop --eog TOKEN", "Also stop on this token, by its spelling or its id."
    )

    def __post_init__(self) -> None:
        if not (self.values or self.remove or self.chat_template or self.add_stops):
            raise OptionError("Name a change: --set, --remove, --chat-template-file or --add-stop.")


@option_group
class StepOptions:
    """Which of `verify`'s steps run, and whose failures count."""

    overrule: Sequence[str] = repeated(
        "--overrule STEP", "Accept a file that fails this step. In a release, also NAME:STEP."
    )
    behaviour: bool = switch(
        "--no-behaviour", "Skip the steps tools, loops and script.", default=True
    )

    def __post_init__(self) -> None:
        for _, step in self.overruled:
            require_one_of("The step of --overrule", step, _OVERRULABLE)

    @property
    def overruled(self) -> list[tuple[str, str]]:
        """Each output's name in lower case, or "" for all of them, and a step's name."""
        texts = (each.strip().lower() for text in self.overrule for each in text.split(","))
        parts = (text.rpartition(":") for text in texts)
        return [(name, step.replace("-", " ")) for name, _, step in parts]

    def overruled_for(self, output: str) -> set[str]:
        return {step for name, step in self.overruled if name in ("", output.lower())}


@option_group
class VerifyOptions(ReferenceOptions, StepOptions):
    """What `verify` compares a running GGUF with."""

    baseline: str | Path | None = option(
        "--baseline FILE", "A GGUF to measure against, here or on the Hub, or its saved logits."
    )
    save_logits: Path | None = option(
        "--save-logits PATH", "Save the baseline's logits, or else the file's own.", writes=True
    )
    max_kl: MaxKl = None
    logits: bool = switch("--logits", "Compare with transformers. Needs the verify extra.")
    force: Force = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(name for name, _ in self.overruled):
            raise OptionError("--overrule takes only a step here. NAME:STEP is for a release.")
        if self.baseline is None and self.max_kl is not None:
            raise OptionError("--max-kl needs a --baseline.")
