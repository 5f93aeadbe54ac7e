"""manifest.json: what a release holds, and how it was made. docs/json.md has the fields."""

import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

from ..audit.manifest import list_files
from ..audit.manifest_format import VERSION, ListedFile
from ..audit.rules.folder import MANIFEST
from ..audit.verification.results import Verification
from ..convert.mixes import read_outputs
from ..convert.pruning import read_pruning
from ..engine.capacity import least_memory
from ..engine.footprint import footprint
from ..measure.dataset_names import dataset_paths
from ..measure.imatrix import read_imatrix
from ..measure.quality import paired_difference
from ..model.model_file import open_whole_model
from ..native.dry_run import Workload, dry_run
from ..options.hardware import DEFAULT_HARDWARE
from ..options.release import ReleaseOptions
from ..report import Quiet
from ..storage.disk.input import LocalFile
from ..storage.text import read_text
from ..version import VERSION as GLMTOOL_VERSION
from .folder import ImatrixUse, ReleasedModel, ReleaseFolder
from .ladder import Ladder
from .manifest_layout import (
    ManifestCalibration,
    ManifestImatrix,
    Measured,
    MemoryNeeds,
    ReleaseManifest,
    RivalComparison,
    TextHashes,
)
from .naming import release_name
from .origin import OpenedSource
from .rivals import Rival
from .usage import usage_of

_SHORT_CONTEXT, _USUAL_CONTEXT = 8192, 32768
_IMATRIX_LINE = re.compile(r"""(?m)^[ \t]*["']?imatrix["']?[ \t]*=.*$""")


def manifest_fields(
    options: ReleaseOptions,
    origin: OpenedSource,
    ladder: Ladder,
    left_out: Iterable[ReleasedModel],
    rivals: Mapping[Rival, Verification],
) -> dict[str, Any]:
    """Return all of a manifest's fields but its lists of files."""
    content, types, shards = ladder.content, options.types.or_the_usual(), options.shards
    usage = usage_of(open_whole_model(ladder.models[0].path))
    context = min(usage.context or _USUAL_CONTEXT, _USUAL_CONTEXT)
    contexts = [_SHORT_CONTEXT if context > _SHORT_CONTEXT else max(context // 4, 1), context]
    texts = () if types.imatrix else options.search.calibrate  # they then only chose the experts
    types_kept = {model.type for model in ladder.models}
    fields: ReleaseManifest = {
        "glmtool": GLMTOOL_VERSION,
        "name": release_name(origin, options),
        "source": {"name": origin.name, "repository": origin.repository, "commit": origin.commit},
        "repository": options.publishing.hub_id,
        "base_model": origin.parents,
        "base_model_relation": origin.relation if origin.parents else None,
        "options": {
            "outtype": [mix.name for mix in read_outputs(replace(types, recipe=None)).mixes],
            "best": types.best,
            "size_only": types.size_only,
            "recipe": types.recipe and _without_paths(read_text(types.recipe)),
            "split_max_size": shards.split_max_size,
            "no_tensor_first_split": shards.no_tensor_first_split,
            "max_kl": options.limits.max_kl,
            "max_kl_for": dict(options.limits.max_kl_for or {}),
            "overrule": list(options.steps.overrule),
        },
        "evaluation": {
            "baseline": ladder.models[0].name,
            "chunk_size": options.evaluation.chunk_size,
            **_text_fields(filter(None, [options.evaluation.text])),
        },
        "architecture": content.architecture,
        "parameters": content.parameters,
        "pruning": read_pruning(content.metadata),
        "usage": usage,
        "stop_tokens": [{"id": stop.id, "text": stop.text} for stop in content.stop_tokens],
        "imatrix": _imatrix_fields(ladder, dataset_paths(texts, Quiet())),
        "projector": ladder.projector and ladder.projector.path.name,
        "recommended": ladder.recommended.name,
        "memory_context": context,
        "left_out": [_findings(model.name, model.verification, options) for model in left_out],
        "models": [
            {
                **_findings(model.name, model.verification, options),
                "type": model.type,
                "files": [path.name for path in model.shards],
                "size": model.size,
                "bits_per_weight": model.bits_per_weight,
                "uses_imatrix": bool(model.imatrix),
                "imatrix": model.imatrix and model.imatrix.name,
                "calibration": model.imatrix and _calibration_fields(model.imatrix, ladder),
                "gptq": model.gptq,
                "search": model.search,
                **_memory_fields(model.path, contexts),
            }
            for model in ladder.models
        ],
        "rivals": [
            {
                **_findings(rival.name, found, options),
                "is_stock": rival.is_stock,
                "uses_imatrix": rival.uses_imatrix,
                "repository": rival.repository,
                "label": rival.label,
                "size": found.size,
                "comparison": _comparison(rival, found, ladder.models),
            }
            for rival, found in rivals.items()
            if not rival.is_stock or rival.name in types_kept
        ],
    }
    return _as_json(fields)


def write_manifest(
    folder: ReleaseFolder, fields: dict[str, Any], ggufs: list[ListedFile], texts: list[Path]
) -> None:
    """Add the lists of a release's files to these fields, and write manifest.json."""
    document = {
        "schema_version": VERSION,
        **fields,
        "files": [file.model_dump() for file in ggufs],
        "other_files": [file.model_dump() for file in list_files(texts, Quiet())],
        "edited_files": [path.name for path in texts if folder.is_edited(path.name)],
    }
    folder.write(MANIFEST, json.dumps(document, indent=2).encode() + b"\n")


def _without_paths(recipe: str) -> str:
    """Name a recipe's imatrix by its file alone, since its folder is the publisher's own."""
    if not (imatrix := tomllib.loads(recipe).get("imatrix")):
        return recipe
    line = f"imatrix = {json.dumps(Path(imatrix).name, ensure_ascii=False)}"
    return _IMATRIX_LINE.sub(lambda _: line, recipe, count=1)


def _findings(name: str | None, found: Verification | None, options: ReleaseOptions) -> Measured:
    """What `verify` found. A step may name a file, whose folder is the publisher's own."""
    assert found is not None

    def public(detail: str) -> str:
        for place in (Path(found.file), Path(options.origin.source).expanduser()):
            detail = detail.replace(str(place), place.name) if place.parts[1:] else detail
        return detail

    return {
        "name": name,
        "quality": found.quality,
        "behaviour": found.behaviour,
        "steps": [
            {"name": step.name, "verdict": step.verdict, "detail": public(step.detail)}
            for step in found.steps
        ],
    }


def _comparison(
    rival: Rival, found: Verification, models: Iterable[ReleasedModel]
) -> RivalComparison | None:
    """Compare a rival, chunk by chunk, with our model that is nearest to it in size."""
    ours = (model for model in models if not rival.is_stock or model.type == rival.name)
    measured = [(model, model.quality) for model in ours if model.quality]
    if not (measured and found.quality):
        return None
    model, quality = min(measured, key=lambda pair: abs(pair[0].size - found.size))
    difference = paired_difference(quality, found.quality)
    return {
        "model": model.name,
        "size_ratio": model.size / found.size,
        "kl_divergence_ratio": quality.kl_divergence / max(found.quality.kl_divergence, 1e-9),
        "within_noise": difference.within_noise,
        "too_short": difference.too_short,
    }


def _as_json(value: Any) -> Any:
    """Make plain values. JSON has no NaN or infinity, which the error of a single chunk is."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    match value:
        case dict():
            return {key: _as_json(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _memory_fields(path: Path, contexts: Sequence[int]) -> MemoryNeeds:
    """The least memory in which the loader's plan holds a model, whole and with experts on disk."""
    run = dry_run(path, DEFAULT_HARDWARE, contexts, Workload(slots=1, outputs=1))
    model = footprint(open_whole_model(path), run)
    by_context = {str(context): least_memory(model, context) for context in contexts}
    whole, least = by_context[str(contexts[-1])], least_memory(model, contexts[-1], with_disk=True)
    return {
        "memory": whole,
        "memory_by_context": by_context,
        "memory_with_experts_on_disk": least if least < whole else None,
    }


def _calibration_fields(use: ImatrixUse, ladder: Ladder) -> ManifestCalibration:
    is_released = use.path in ladder.own_imatrices
    return {"dataset": use.dataset, "chunks": use.chunks, "is_released": is_released}


def _imatrix_fields(ladder: Ladder, texts: list[Path]) -> ManifestImatrix | None:
    if (path := ladder.imatrix) is None:
        return None
    imatrix = read_imatrix(path)
    return {
        "file": path.name,
        "sha256": LocalFile(path).sha256(),
        "dataset": ", ".join(Path(name).name for name in imatrix.datasets) or None,
        "chunks": imatrix.chunks or None,
        **_text_fields(texts),
    }


def _text_fields(texts: Iterable[Path]) -> TextHashes:
    """Several files' names, and their hashes, are joined by commas."""
    files = list(map(LocalFile, texts))
    names, hashes = (file.name for file in files), (file.sha256() for file in files)
    return {"text": ", ".join(names) or None, "text_sha256": ", ".join(hashes) or None}
