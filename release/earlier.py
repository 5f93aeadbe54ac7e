"""The GGUFs that are in a release's folder already: which stay, go or are refused."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from itertools import groupby
from pathlib import Path

from gguf import Keys

from ..audit.rules.folder import MANIFEST
from ..convert import MixSearch, OutputFile
from ..convert.content import ModelContent
from ..convert.pruning import expert_count, read_pruning
from ..convert.write.outputs import identity
from ..model.model_file import open_whole_model
from ..quant.types import parse_file_type
from ..report import ChangedError, ExistsError
from ..storage.disk.ownership import require_no_links
from ..storage.gguf.names import model_stem
from ..storage.gguf.reader import read_header
from ..storage.resume import CONTENT, SOURCE, record_of
from ..storage.text import read_text
from .folder import ReleasedModel, ReleaseFolder

_LABEL = "GLMTOOLLABEL"  # stands for a type, to find its place in a file's name


def require_free(folder: ReleaseFolder, planned: Sequence[OutputFile]) -> None:
    """Refuse a file of the user's, or a changed one, under the name of a planned GGUF."""
    for file in planned:
        record, stem = record_of(file.path), model_stem(file.path.name)
        present = [path for path in folder.path.glob("*.gguf") if model_stem(path.name) == stem]
        if folder.force:
            require_no_links([*present, record.path])
            continue
        record.require_usable()
        for path in present:
            witness = record if record.knows(path) else folder.ledger
            if not record.heading():
                raise ExistsError(f"{path} already exists.", "Pass --force to replace it.")
            if witness.knows(path) and not witness.vouches_for(path):
                raise _changed(path)


def require_same_source(folder: ReleaseFolder, baseline: OutputFile, content: ModelContent) -> None:
    """Refuse a baseline of other weights, unless the user forces it."""
    path = baseline.path
    if not folder.force and os.path.lexists(path) and record_of(path).heading():
        _require_made_from(path, content)


def require_same_experts(models: Iterable[OutputFile], content: ModelContent) -> None:
    """Refuse an earlier run's file that keeps other experts than this run has chosen."""
    ours = read_pruning(content.metadata)
    for file in models:
        if ours and not ours.keeps_the_same(read_pruning(read_header(file.path).metadata)):
            raise ChangedError(
                f"{file.path} keeps other experts than this command chose.",
                "Delete its files, or release the new types in another folder.",
            )


def kept_models(
    folder: ReleaseFolder, planned: Sequence[OutputFile], content: ModelContent
) -> list[ReleasedModel]:
    """Return the released types that stay without being named. Under --force, none does."""
    if folder.force:
        return []
    kept, searches = [], _last_searches(folder)
    for _, group in groupby(_unplanned(folder, planned), lambda path: model_stem(path.name)):
        shards = list(group)
        for path in shards:
            if not folder.ledger.vouches_for(path):
                raise _changed(path)
        kept.append(_read_back(shards, content, searches.get(shards[0].name)))
    return sorted(kept, key=lambda model: -model.size)


def remove_unplanned(
    folder: ReleaseFolder, planned: Sequence[OutputFile], content: ModelContent
) -> None:
    """Remove what earlier runs released, if it is unchanged, not planned and not an input."""
    inputs = {file.path.resolve() for file in content.inputs}
    for path in [*_unplanned(folder, planned), *folder.imatrices]:
        if path.resolve() not in inputs:
            folder.ledger.remove(path)


def _unplanned(folder: ReleaseFolder, planned: Sequence[OutputFile]) -> list[Path]:
    stems = {model_stem(file.path.name) for file in planned}
    return [path for path in folder.released if model_stem(path.name) not in stems]


def _last_searches(folder: ReleaseFolder) -> dict[str, MixSearch]:
    """Read from our last manifest what a search found for each file, which no GGUF records."""
    if not folder.ledger.owns(path := folder.path / MANIFEST):
        return {}
    known = {field.name for field in fields(MixSearch)}
    return {
        model["files"][0]: MixSearch(**{key: search[key] for key in known & search.keys()})
        for model in json.loads(read_text(path))["models"]
        if (search := model.get("search"))
    }


def _read_back(
    shards: list[Path], content: ModelContent, search: MixSearch | None
) -> ReleasedModel:
    model = open_whole_model(shards[0])
    if model.is_projector:
        raise ExistsError(
            f"{model.path} is the last release's projector, which this command does not make.",
            "Give the same --mmproj and --baseline to keep it, or delete it.",
        )
    _require_made_from(model.path, content)
    kind = parse_file_type(model.header.get(Keys.General.FILE_TYPE, int)).name
    before, _, after = content.file_name(_LABEL).partition(_LABEL)
    whole_name = f"{model_stem(model.path.name)}.gguf"
    if not (whole_name.startswith(before) and whole_name.endswith(after)):
        raise ExistsError(
            f"{model.path} was released under another name than this command gives.",
            "Choose another folder, or pass --force to replace the earlier release.",
        )
    return ReleasedModel(
        path=model.path,
        type=kind,
        size=sum(path.stat().st_size for path in shards),
        tensors=(),
        name=whole_name.removeprefix(before).removesuffix(after),
        bits_per_weight=8 * sum(t.info.size for t in model.tensors.values()) / content.parameters,
        shards=tuple(shards),
        search=search,
        gptq=is_rounded(model.path),
    )


def _require_made_from(path: Path, content: ModelContent) -> None:
    wanted = identity(content.fingerprint, content.sample, {})
    found = {CONTENT: wanted[CONTENT], **(record_of(path).heading() or {})}  # version 1 has none
    if any(found.get(key) != wanted[key] for key in (SOURCE, CONTENT)):
        if found[CONTENT] == wanted[CONTENT]:
            _require_as_many_experts(path, content)
        raise ChangedError(
            f"{path} was made from another source, or from this one before it changed.",
            "Choose another folder, or pass --force to replace the earlier release.",
        )


def _require_as_many_experts(path: Path, content: ModelContent) -> None:
    theirs, ours = read_header(path).metadata, content.metadata
    if (before := expert_count(theirs)) == (now := expert_count(ours)):
        return
    pruning = read_pruning(theirs)
    option = f"--prune-experts {pruning.removed}" if pruning else "no --prune-experts"
    raise ChangedError(
        f"{path} has {before} experts in each layer, and this command gives {now}.",
        f"To add to that release, give {option}. For another, choose another folder.",
    )


def is_rounded(path: Path) -> bool:
    """True if a GGUF's keys say that GPTQ rounded it."""
    return any(key.startswith("glmtool.gptq.") for key in read_header(path).metadata)


def _changed(path: Path) -> ChangedError:
    return ChangedError(
        f"{path} changed after it was written.", "Delete it, or pass --force to start again."
    )
