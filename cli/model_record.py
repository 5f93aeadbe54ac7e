"""Record all that chose a conversation's model, and choose the same again when it goes on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..chat.projector import choose_projector
from ..library.resolve import fetch_gguf
from ..library.runnable import runnable_path
from ..model.model_file import ModelFile, open_whole_model
from ..options.running import ChatOptions
from ..report import GlmtoolError, InputError, Quiet, Reporter, excerpt
from ..storage.disk.input import sample_of
from .models import NamedModel

_SETTINGS = {
    "template_arguments": "--chat-template-kwargs",
    "format": "--format",
    "image_max_tokens": "--image-max-tokens",
    "parse_special": "--parse-special",
}


@dataclass(frozen=True, kw_only=True)
class RecordedFile:
    """A GGUF, and the name that led to it."""

    name: str
    """As it was typed, except that a path is made absolute."""
    path: str
    sample: str
    """A hash of pieces of all its shards."""

    def is_unchanged(self) -> bool:
        with suppress(GlmtoolError, ValueError):
            return sample_of(open_whole_model(self.path).local_files) == self.sample
        return False


@dataclass(frozen=True, kw_only=True)
class RecordedAdapter:
    """An adapter, and the strength at which it was applied."""

    file: RecordedFile
    scale: float


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What wrote a conversation's latest reply."""

    model: RecordedFile
    revision: str | None = None
    adapters: Sequence[RecordedAdapter] = ()
    projector: RecordedFile | None = None
    vision: bool = True
    image_max_tokens: int | None = None
    template: str | None = None
    """The Jinja source that replaced the model's own."""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    format: str | None = None
    parse_special: bool = False


def read_record(document: Any) -> ModelRecord:
    """Check and read a conversation's `answered_by`."""
    from pydantic import TypeAdapter, ValidationError  # it is slow to import

    try:
        return TypeAdapter(ModelRecord).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
    key = ".".join(map(str, ["answered_by", *fault["loc"]]))
    raise InputError(f"{key} cannot be used: {fault['msg']}.", "Remove the key answered_by.")


def choose_model(
    name: str,
    named: NamedModel,
    options: ChatOptions,
    template_arguments: Mapping[str, Any],
    earlier: ModelRecord | None,
    reporter: Reporter,
) -> tuple[Path, ChatOptions, ModelRecord]:
    """Return the model's path, the options to load it with, and the record of both.

    What is not given is taken from the earlier record.
    """
    own = None if named.is_given else earlier
    revision = named.revision or (own.revision if own else None)
    if own and not named.revision and own.model.is_unchanged():
        path = Path(own.model.path)
    else:
        path = runnable_path(
            name, revision, reporter, mmproj=options.finds_projector, context=options.context
        )
    model = _recorded(name, file := open_whole_model(path))
    # Another model that the user names does not get this one's adapters and template.
    is_same = earlier and (own or earlier.model.sample == model.sample)
    base = earlier if earlier and is_same else ModelRecord(model=model)
    adapters = [
        RecordedAdapter(file=_fetched(each, reporter), scale=scale)
        for each, scale in options.adapters
    ] or [
        replace(adapter, file=found)
        for adapter in base.adapters
        if (found := _found_again(adapter.file, reporter))
    ]
    vision = options.vision and (base.vision or bool(options.mmproj))
    projector = _fetched(options.mmproj, reporter) if options.mmproj else None
    if vision and not projector and base.projector and base.model.sample == model.sample:
        projector = _found_again(base.projector, reporter)
    options = replace(
        options,
        lora=(),
        lora_scaled=[(Path(adapter.file.path), adapter.scale) for adapter in adapters],
        mmproj=projector and Path(projector.path),
        vision=vision,
        image_max_tokens=options.image_max_tokens or base.image_max_tokens,
        template=options.template or base.template,
        format=options.format or base.format,
    )
    if not projector and (beside := choose_projector(file, options, Quiet())):
        projector = _recorded(beside.file.path, beside.file)
    record = ModelRecord(
        model=model,
        revision=revision,
        adapters=adapters,
        projector=projector,
        vision=vision,
        image_max_tokens=options.image_max_tokens,
        template=options.template,
        template_arguments=template_arguments or base.template_arguments,
        format=options.format,
        parse_special=options.parse_special,  # it trusts the new text, so it is never inherited
    )
    return path, options, record


def warn_of_differences(
    then: ModelRecord | None, now: ModelRecord | None, reporter: Reporter
) -> None:
    """Warn of each way in which another model answers now than did before."""
    for what, before, after in _differences(then, now) if then and now else ():
        after += " with other content" * (before == after)
        reporter.warning(f"This conversation's {what} was {before}, and is now {after}.")


def _differences(then: ModelRecord, now: ModelRecord) -> Iterator[tuple[str, str, str]]:
    if then.model.sample != now.model.sample:
        yield "model", then.model.path, now.model.path
    weights = [[(a.file.sample, a.scale) for a in each.adapters] for each in (then, now)]
    if sorted(weights[0]) != sorted(weights[1]):
        yield "adapter", _adapters(then), _adapters(now)
    if then.projector and then.projector.sample != (now.projector and now.projector.sample):
        yield "projector", then.projector.path, now.projector.path if now.projector else "none"
    if then.template != now.template:
        before, after = ("a file's" if each.template else "the model's" for each in (then, now))
        yield "chat template", before, after
    for key, flag in _SETTINGS.items():
        if (before := getattr(then, key)) != (after := getattr(now, key)):
            yield flag, _setting(before), _setting(after)


def _adapters(record: ModelRecord) -> str:
    return ", ".join(f"{each.file.path}:{each.scale:g}" for each in record.adapters) or "none"


def _setting(value: object) -> str:
    return "given" if value is True else excerpt(value) if value else "not given"


def _found_again(file: RecordedFile, reporter: Reporter) -> RecordedFile | None:
    """Return the same file, or else whatever its name means now."""
    with suppress(GlmtoolError):
        return file if file.is_unchanged() else _fetched(file.name, reporter)
    return None


def _fetched(name: str | Path, reporter: Reporter) -> RecordedFile:
    return _recorded(name, open_whole_model(fetch_gguf(name, reporter)))


def _recorded(name: str | Path, model: ModelFile) -> RecordedFile:
    typed, real = Path(name).expanduser(), model.path.resolve()
    # A link may be pointed elsewhere later. A shard, or a file of the Hub's cache, needs its name.
    if len(model.shards) > 1 or real.suffix.lower() != ".gguf":
        real = model.path.parent.resolve() / model.path.name
    return RecordedFile(
        name=str(typed.absolute() if typed.exists() else name),
        path=str(real),
        sample=sample_of(model.local_files),
    )
