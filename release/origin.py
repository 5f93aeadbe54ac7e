"""Open what a release is made from, and find out whose it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..convert.checkpoint.card import read_card
from ..convert.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ..convert.content import ModelContent
from ..convert.from_checkpoint import read_checkpoint
from ..convert.from_gguf import gguf_content, untyped_stem
from ..convert.general import HUB, base_models
from ..convert.projector import read_projector
from ..eog.review import explain_stops
from ..library.resolve import open_gguf_or_source
from ..modelfile.model_file import open_whole_model
from ..modelfile.projector import misfit, projectors_of
from ..options.convert import ContentOptions
from ..options.release import ReleaseOptions
from ..report import NotFoundError, OptionError, Quiet, Reporter
from ..storage.gguf.header import Metadata, as_typed
from ..storage.source import Folder, Source

_General = Keys.General
_LICENCE = re.compile(
    r"((model[-_])?licen[cs]e|notice|copying)([-_]model)?(\.(md|txt))?", re.IGNORECASE
)
_RELATIONS = ("finetune", "merge", "adapter", "quantized")


@dataclass(frozen=True, kw_only=True)
class Origin:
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
    relation: str = "quantized"


def open_origin(options: ReleaseOptions, reporter: Reporter) -> Origin:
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
    lineage = _lineage(origin, publishing.hub_id)
    content, projector = origin.content, origin.projector
    return replace(
        origin,
        content=_with_keys(content, lineage),
        projector=projector and _with_keys(projector, lineage),
    )


def _of_checkpoint(source: Source, options: ReleaseOptions, reporter: Reporter) -> Origin:
    checkpoint = open_checkpoint(options.origin, reporter, source)
    checkpoint = replace(checkpoint, chatglm_version=options.content.chatglm_version)
    content = read_checkpoint(checkpoint, options.content, reporter)
    parents, relation = [source.repo_id] if source.repo_id else [], "quantized"
    if not parents:  # the Hub does not know this model, so its own parents are the nearest
        base = checkpoint.model.repo_id
        stated = read_card(source, Quiet()).get("base_model_relation", [""])[0]
        parents = [base] if base else _parents_in(content.metadata)
        relation = (
            stated if stated in _RELATIONS and not base else "merge" if parents[1:] else "finetune"
        )
    return Origin(
        name=source.name,
        repository=source.repo_id,
        commit=source.commit,
        content=content,
        projector=read_projector(checkpoint, content, reporter) if options.content.mmproj else None,
        checkpoint=checkpoint,
        licences=_licences(source) or _licences(checkpoint.model),
        parents=parents,
        relation=relation,
    )


def _of_gguf(path: Path, options: ReleaseOptions, reporter: Reporter) -> Origin:
    named = options.origin
    if replace(options.content, mmproj=False) != ContentOptions() or named.base or named.tokenizer:
        raise OptionError(
            f"{path} is a GGUF, so the options for a checkpoint's content do not apply.",
            "Change it first, with `glmtool edit`.",
        )
    model, folder, projector = open_whole_model(path), Folder(path.parent), None
    stops = explain_stops(model.header, model.vocab, model.template, reporter)
    content = replace(gguf_content(model), stop_tokens=stops)
    if options.content.mmproj:
        if not (own := [each for each in projectors_of(model) if not misfit(model, each)]):
            raise NotFoundError(f"No projector that belongs to {path} is beside it.")
        projector = replace(gguf_content(own[0]), file_name=lambda _: own[0].path.name)
    stated = _hub_id(content.metadata, _General.SOURCE_REPO_URL)
    return Origin(
        name=untyped_stem(path.name),
        repository=folder.repo_id,
        commit=folder.commit,
        content=content,
        projector=projector,
        checkpoint=None,
        licences=_licences(folder),
        parents=[stated] if stated else _parents_in(content.metadata),
    )


def _licences(source: Source) -> dict[str, bytes]:
    return {name: source.read_bytes(name) for name in source.files() if _LICENCE.fullmatch(name)}


def _hub_id(metadata: Metadata, key: str) -> str | None:
    found = re.fullmatch(
        rf"{re.escape(HUB)}/([\w.-]+/[\w.-]+)/?", str(as_typed(metadata.get(key, "")).value)
    )
    return found[1] if found else None


def _parents_in(metadata: Metadata) -> list[str]:
    keys = (key for key in metadata if re.fullmatch(r"general\.base_model\.\d+\.repo_url", key))
    return list(filter(None, (_hub_id(metadata, key) for key in keys)))


def _lineage(origin: Origin, repository: str | None) -> Metadata:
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
