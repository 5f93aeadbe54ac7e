"""Open what a release is made from, and find out whose it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..convert.content import ModelContent
from ..convert.read.checkpoint.card import read_card
from ..convert.read.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ..convert.read.from_checkpoint import read_checkpoint
from ..convert.read.from_gguf import gguf_content, untyped_stem
from ..convert.read.general import HUB, base_models
from ..convert.read.overrides import TUNABLE, read_overrides, with_corrections
from ..convert.read.projector import read_projector
from ..eog.review import explain_stops
from ..library.resolve import open_gguf_or_source
from ..model.model_file import open_whole_model
from ..model.projector import misfit, projectors_of
from ..options.convert import ContentOptions
from ..options.release import RELATIONS, ReleaseOptions
from ..report import NeedsOptionError, NotFoundError, OptionError, Quiet, Reporter
from ..storage.gguf.header import Metadata, as_typed
from ..storage.source import Source
from .licences import licences_in, licences_of_gguf, snapshot_of

_General = Keys.General


@dataclass(frozen=True, kw_only=True)
class OpenedSource:
    """A release's source, read and ready to be written."""

    name: str
    repository: str | None
    commit: str | None
    content: ModelContent
    projector: ModelContent | None
    checkpoint: Checkpoint | None
    """None if the source is a GGUF."""
    licences: Mapping[str, bytes]
    """By the name of each file."""
    parents: list[str]
    """The Hub ids of the models that it comes from."""
    relation: str | None
    """What it is to them, in the Hub's terms. None until that is known."""


def open_origin(options: ReleaseOptions, reporter: Reporter) -> OpenedSource:
    """Read a release's checkpoint or GGUF, and put its lineage into the metadata."""
    named, publishing = options.origin, options.publishing
    found = open_gguf_or_source(
        named.source, named.revision, reporter, mmproj=options.content.mmproj, stream=named.stream
    )
    if isinstance(found, Path):
        origin = _of_gguf(found, options, reporter)
    else:
        origin = _of_checkpoint(found, options, reporter)
    if publishing.base_model:
        origin = replace(origin, parents=[publishing.base_model], relation="quantized")
    origin = replace(origin, relation=_relation(origin, publishing.base_model_relation))
    lineage = _lineage(origin, publishing.hub_id)
    content, projector = origin.content, origin.projector
    return replace(
        origin,
        content=_with_keys(content, lineage),
        projector=projector and _with_keys(projector, lineage),
    )


def _of_checkpoint(source: Source, options: ReleaseOptions, reporter: Reporter) -> OpenedSource:
    checkpoint = open_checkpoint(options.origin, reporter, source)
    checkpoint = replace(checkpoint, chatglm_version=options.content.chatglm_version)
    content = read_checkpoint(checkpoint, options.content, reporter)
    parents, relation = [source.repo_id] if source.repo_id else [], "quantized"
    if not parents:  # the Hub does not know this model, so its own parents are the nearest
        base = checkpoint.model.repo_id
        stated = read_card(source, Quiet()).get("base_model_relation", [""])[0]
        parents = [base] if base else _parents_in(content.metadata)
        relation = (
            stated if stated in RELATIONS and not base else "merge" if parents[1:] else "finetune"
        )
    return OpenedSource(
        name=source.name,
        repository=source.repo_id,
        commit=source.commit,
        content=content,
        projector=read_projector(checkpoint, content, reporter) if options.content.mmproj else None,
        checkpoint=checkpoint,
        licences=licences_in(source) or licences_in(checkpoint.model),
        parents=parents,
        relation=relation,
    )


def _of_gguf(path: Path, options: ReleaseOptions, reporter: Reporter) -> OpenedSource:
    named, others = options.origin, replace(options.content, metadata=None, model_name=None)
    if replace(others, mmproj=False) != ContentOptions() or named.base or named.tokenizer:
        raise OptionError(
            f"{path} is a GGUF, so of the options for a checkpoint's content only --metadata, "
            "--model-name and --mmproj apply.",
            "Change it first, with `glmtool edit`.",
        )
    model, snapshot, projector = open_whole_model(path), snapshot_of(path), None
    model.announce_spelling(reporter)
    stops = explain_stops(model.header, model.vocab, model.template, reporter)
    content = _corrected(replace(gguf_content(model), stop_tokens=stops), options.content)
    if options.content.mmproj:
        if not (own := [each for each in projectors_of(model) if not misfit(model, each)]):
            raise NotFoundError(f"No projector that belongs to {path} is beside it.")
        projector = replace(gguf_content(own[0]), file_name=lambda _: own[0].path.name)
    name, stated = untyped_stem(path.name), _hub_id(content.metadata, _General.SOURCE_REPO_URL)
    parents = [stated] if stated else _parents_in(content.metadata)
    return OpenedSource(
        name=name,
        repository=snapshot and snapshot.repo_id,
        commit=snapshot and snapshot.commit,
        content=content,
        projector=projector,
        checkpoint=None,
        licences=licences_of_gguf(path, reporter),
        parents=parents,
        relation="quantized" if stated else _evident_relation(name, content.metadata, parents),
    )


def _corrected(content: ModelContent, options: ContentOptions) -> ModelContent:
    """Apply --metadata and --model-name to a GGUF's keys."""
    overrides, before = options.metadata and read_overrides(options.metadata), content.metadata
    numbers = {key: as_typed(value).value for key, value in before.items() if key.endswith(TUNABLE)}
    after = with_corrections(before | numbers, overrides, options.model_name)
    same = {key: before[key] for key, number in numbers.items() if after[key] == number}
    # The source's own file can stand in for the model only while it computes the same.
    gguf = content.gguf if len(same) == len(numbers) else None
    return replace(content, metadata=after | same, gguf=gguf)


def _evident_relation(name: str, metadata: Metadata, parents: list[str]) -> str | None:
    """Tell what a GGUF is to its `general.base_model`, if its names show that.

    llama.cpp's converter puts a model's parents there, and many quantisers put the model itself.
    """
    if len(parents) != 1:
        return "merge" if parents else None
    own, tuning = (
        _letters(str(as_typed(metadata.get(key, "")).value))
        for key in (_General.NAME, _General.FINETUNE)
    )
    parent = _letters(parents[0].partition("/")[2])
    if _letters(name) == parent and own in ("", parent):
        return "quantized"
    return "finetune" if tuning and _letters(name) == parent + tuning else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _relation(origin: OpenedSource, given: str | None) -> str | None:
    if given and not origin.parents:
        raise OptionError(
            f"{origin.name} names no base model, so --base-model-relation does not apply.",
            "Name one with --base-model.",
        )
    if origin.parents and not (given or origin.relation):
        raise NeedsOptionError(
            f"{origin.name} names {origin.parents[0]} as its base model, and does not say whether "
            "it is that model or was trained from it.",
            "If the Hub has this very model, name it with --base-model. "
            "Otherwise pass --base-model-relation finetune.",
        )
    return given.lower() if given else origin.relation


def _hub_id(metadata: Metadata, key: str) -> str | None:
    found = re.fullmatch(
        rf"{re.escape(HUB)}/([\w.-]+/[\w.-]+)/?", str(as_typed(metadata.get(key, "")).value)
    )
    return found[1] if found else None


def _parents_in(metadata: Metadata) -> list[str]:
    keys = (key for key in metadata if re.fullmatch(r"general\.base_model\.\d+\.repo_url", key))
    return list(filter(None, (_hub_id(metadata, key) for key in keys)))


def _lineage(origin: OpenedSource, repository: str | None) -> Metadata:
    keys = base_models(origin.parents)
    if origin.commit and origin.parents == [origin.repository]:
        keys[_General.BASE_MODEL_VERSION.format(id=0)] = origin.commit
    if repository:
        keys[_General.REPO_URL] = f"{HUB}/{repository}"
        keys[_General.QUANTIZED_BY] = origin.content.metadata.get(
            _General.QUANTIZED_BY, repository.partition("/")[0]
        )
    return keys


def _with_keys(content: ModelContent, lineage: Metadata) -> ModelContent:
    replaces = _General.BASE_MODEL_COUNT in lineage
    kept = {
        k: v
        for k, v in content.metadata.items()
        if not (replaces and k.startswith("general.base_model."))
    }
    return replace(content, metadata=kept | lineage)
