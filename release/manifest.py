"""manifest.json: what a release holds, and how it was made. docs/release.md has the fields."""

import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gguf import Keys

from ..audit.manifest import list_files
from ..audit.manifest_format import VERSION, ListedFile
from ..audit.rules.folder import MANIFEST
from ..convert.mixes import read_outputs
from ..convert.write.result import recommended
from ..engine.capacity import least_memory
from ..engine.footprint import footprint
from ..measure.dataset_names import dataset_paths
from ..measure.imatrix import read_imatrix
from ..model.model_file import open_whole_model
from ..native.dry_run import Workload, dry_run
from ..options.hardware import DEFAULT_HARDWARE
from ..options.release import ReleaseOptions
from ..report import Quiet
from ..storage.disk.input import LocalFile
from ..storage.text import read_text
from ..version import VERSION as GLMTOOL_VERSION
from .folder import ReleasedModel, ReleaseFolder
from .ladder import Ladder
from .origin import OpenedSource

_USUAL_CONTEXT = 32768
_IMATRIX_LINE = re.compile(r"""(?m)^[ \t]*["']?imatrix["']?[ \t]*=.*$""")


def manifest_fields(
    options: ReleaseOptions, origin: OpenedSource, ladder: Ladder, left_out: Iterable[ReleasedModel]
) -> dict[str, Any]:
    """Return all of a manifest's fields but its lists of files."""
    content, types, shards = origin.content, options.types.or_the_usual(), options.shards
    trained = open_whole_model(ladder.models[0].path).integer(Keys.LLM.CONTEXT_LENGTH)
    context = min(trained or _USUAL_CONTEXT, _USUAL_CONTEXT)
    return {
        "glmtool": GLMTOOL_VERSION,
        "source": {"name": origin.name, "repository": origin.repository, "commit": origin.commit},
        "repository": options.publishing.hub_id,
        "base_model": origin.parents,
        "base_model_relation": origin.relation if origin.parents else None,
        "options": {
            "outtype": [mix.name for mix in read_outputs(replace(types, recipe=None)).mixes],
            "recipe": types.recipe and _without_paths(read_text(types.recipe)),
            "split_max_size": shards.split_max_size,
            "no_tensor_first_split": shards.no_tensor_first_split,
            "max_kl": options.limits.max_kl,
            "max_kl_for": dict(options.limits.max_kl_for or {}),
        },
        "evaluation": {
            "baseline": ladder.models[0].name,
            "chunk_size": options.evaluation.chunk_size,
            **_text_fields(filter(None, [options.evaluation.text])),
        },
        "architecture": content.architecture,
        "parameters": content.parameters,
        "stop_tokens": [{"id": stop.id, "text": stop.text} for stop in content.stop_tokens],
        "imatrix": _imatrix_fields(ladder, dataset_paths(options.search.calibrate, Quiet())),
        "projector": ladder.projector and ladder.projector.path.name,
        "recommended": recommended(ladder.models).name,
        "memory_context": context,
        "left_out": [{"name": model.name, "quality": _quality(model)} for model in left_out],
        "models": [
            {
                "name": model.name,
                "type": model.type,
                "files": [path.name for path in model.shards],
                "size": model.size,
                "bits_per_weight": model.bits_per_weight,
                "uses_imatrix": bool(model.imatrix),
                "imatrix": model.imatrix,
                "gptq": model.gptq,
                "quality": _quality(model),
                **_memory_fields(model.path, context),
            }
            for model in ladder.models
        ],
    }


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


def _quality(model: ReleasedModel) -> dict[str, Any] | None:
    return model.quality and asdict(model.quality)


def _memory_fields(path: Path, context: int) -> dict[str, int | None]:
    """The least memory in which the loader's plan holds a model, whole and with experts on disk."""
    run = dry_run(path, DEFAULT_HARDWARE, [context], Workload(slots=1, outputs=1))
    model = footprint(open_whole_model(path), run)
    whole, least = (least_memory(model, context, with_disk=each) for each in (False, True))
    return {"memory": whole, "memory_with_experts_on_disk": least if least < whole else None}


def _imatrix_fields(ladder: Ladder, texts: list[Path]) -> dict[str, Any] | None:
    if (path := ladder.imatrix) is None:
        return None
    imatrix = read_imatrix(path)
    return {
        "file": path.name,
        "sha256": LocalFile(path).sha256(),
        "chunks": imatrix.chunks or None,
        **_text_fields(texts),
    }


def _text_fields(texts: Iterable[Path]) -> dict[str, str | None]:
    """Several files' names, and their hashes, are joined by commas."""
    files = list(map(LocalFile, texts))
    names, hashes = (file.name for file in files), (file.sha256() for file in files)
    return {"text": ", ".join(names) or None, "text_sha256": ", ".join(hashes) or None}
