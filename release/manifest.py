"""manifest.json: what a release holds, and how it was made. docs/release.md has the fields."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gguf import Keys

from ..audit.manifest_format import VERSION, ListedFile
from ..convert.mixes import read_outputs
from ..convert.write.result import OutputFile, recommended
from ..measure.logits import Quality
from ..model.model_file import open_whole_model
from ..native.dry_run import Workload, dry_run
from ..options.hardware import DEFAULT_HARDWARE
from ..options.release import ReleaseOptions
from ..storage.disk.input import LocalFile
from ..storage.text import read_text
from ..version import VERSION as GLMTOOL_VERSION
from .ladder import Ladder
from .origin import OpenedSource

_USUAL_CONTEXT = 32768
_IMATRIX_LINE = re.compile(r"""(?m)^[ \t]*["']?imatrix["']?[ \t]*=.*$""")


def manifest_fields(
    options: ReleaseOptions,
    origin: OpenedSource,
    ladder: Ladder,
    qualities: Mapping[Path, Quality | None],
    left_out: Sequence[OutputFile],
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
            **_text_fields(options.evaluation.text),
        },
        "architecture": content.architecture,
        "parameters": content.parameters,
        "stop_tokens": [{"id": stop.id, "text": stop.text} for stop in content.stop_tokens],
        "imatrix": _imatrix_fields(ladder, options.search.calibrate),
        "projector": ladder.projector and ladder.projector.path.name,
        "recommended": recommended(ladder.models).name,
        "memory_context": context,
        "left_out": [
            {"name": model.name, "quality": _plain(qualities[model.path])} for model in left_out
        ],
        "models": [
            {
                "name": model.name,
                "type": model.type,
                "files": [path.name for path in model.shards],
                "size": model.size,
                "bits_per_weight": model.bits_per_weight,
                "uses_imatrix": model.path in ladder.calibrated,
                "imatrix": ladder.calibrated.get(model.path),
                "gptq": model.gptq,
                "quality": _plain(qualities[model.path]),
                "memory": _memory(model.path, context),
            }
            for model in ladder.models
        ],
    }


def manifest_text(
    fields: dict[str, Any],
    ggufs: Sequence[ListedFile],
    others: Sequence[ListedFile],
    edited: Sequence[str],
) -> str:
    """Return the text of manifest.json."""
    document = {
        "schema_version": VERSION,
        **fields,
        "files": [file.model_dump() for file in ggufs],
        "other_files": [file.model_dump() for file in others],
        "edited_files": edited,
    }
    return json.dumps(document, indent=2) + "\n"


def _without_paths(recipe: str) -> str:
    """Name a recipe's imatrix by its file alone, since its folder is the publisher's own."""
    if not (imatrix := tomllib.loads(recipe).get("imatrix")):
        return recipe
    line = f"imatrix = {json.dumps(Path(imatrix).name, ensure_ascii=False)}"
    return _IMATRIX_LINE.sub(lambda _: line, recipe, count=1)


def _plain(quality: Quality | None) -> dict[str, Any] | None:
    return quality and asdict(quality)


def _memory(path: Path, context: int) -> int:
    """What llama.cpp allocates for the weights, the cache and a batch."""
    run = dry_run(path, DEFAULT_HARDWARE, [context], Workload(slots=1, outputs=1))
    return int(run.weights + sum(run.caches[0]) + run.compute[0])


def _imatrix_fields(ladder: Ladder, text: Path | None) -> dict[str, Any] | None:
    if (path := ladder.imatrix) is None:
        return None
    chunks = ladder.calibration_chunks
    return {
        "file": path.name,
        "sha256": LocalFile(path).sha256(),
        "chunks": chunks,
        **_text_fields(text),
    }


def _text_fields(text: Path | None) -> dict[str, str | None]:
    return {"text": text and text.name, "text_sha256": text and LocalFile(text).sha256()}
