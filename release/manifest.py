"""manifest.json: what a release holds, and how it was made. docs/release.md has the fields."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..audit.manifest_format import VERSION, ListedFile
from ..convert.content import ModelContent
from ..convert.mixes import read_outputs
from ..measure.logits import Quality
from ..options.release import ReleaseOptions
from ..storage.disk.input import LocalFile
from ..storage.source import Source
from ..storage.text import read_text
from .ladder import Ladder


def manifest_fields(
    options: ReleaseOptions,
    origin: Source,
    content: ModelContent,
    ladder: Ladder,
    qualities: Sequence[Quality | None],
) -> dict[str, Any]:
    """Everything but the list of files."""
    return {
        "glmtool": version("glmtool"),
        "source": {"name": origin.name, "repository": origin.repo_id, "commit": origin.commit},
        "options": {
            "outtype": [
                mix.name for mix in read_outputs(replace(options.types, recipe=None)).mixes
            ],
            "recipe": options.recipe and read_text(options.recipe),
            "split_max_size": options.split_max_size,
            "no_tensor_first_split": options.no_tensor_first_split,
            "max_kl": options.max_kl,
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
        "models": [
            {
                "name": model.name,
                "type": model.type,
                "files": [path.name for path in model.shards],
                "size": model.size,
                "bits_per_weight": model.bits_per_weight,
                "uses_imatrix": model in ladder.calibrated,
                "gptq": model.gptq,
                "quality": quality and asdict(quality),
            }
            for model, quality in zip(ladder.models, qualities, strict=True)
        ],
    }


def manifest_text(fields: dict[str, Any], files: Sequence[ListedFile]) -> str:
    document = {"schema_version": VERSION, **fields, "files": [file.model_dump() for file in files]}
    return json.dumps(document, indent=2) + "\n"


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
