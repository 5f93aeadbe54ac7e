"""Name a release's files after --model-name or --repo, and not after a trainer's folder."""

import re
from dataclasses import replace

from ..convert.read.from_gguf import untyped_stem
from ..model.projector import PREFIX
from ..options.release import ReleaseOptions
from ..quant.types import FILE_TYPES
from ..storage.gguf.names import model_stem
from .folder import ReleaseFolder
from .origin import OpenedSource


def release_name(origin: OpenedSource, options: ReleaseOptions) -> str:
    """Return what the card calls the model."""
    return _chosen_name(options) or origin.name


def with_file_names(
    origin: OpenedSource, options: ReleaseOptions, folder: ReleaseFolder
) -> OpenedSource:
    """Give the files the name that the publisher chose.

    A release that is there under the source's name keeps it, so that links to its files stay good.
    """
    stem = re.sub(r"[^\w.+]+", "-", _chosen_name(options)).strip("-.")
    released = {f"{model_stem(path.name)}.gguf" for path in folder.released}
    if not stem or (not folder.force and released & {*map(origin.content.file_name, FILE_TYPES)}):
        return origin
    content, projector = origin.content, origin.projector
    content = replace(content, file_name=lambda label: f"{stem}-{label}.gguf")
    if projector and not projector.stored_types:
        projector = replace(projector, file_name=lambda label: PREFIX + content.file_name(label))
    elif projector:
        projector = replace(projector, file_name=lambda _: f"{PREFIX}{stem}.gguf")
    return replace(origin, content=content, projector=projector)


def _chosen_name(options: ReleaseOptions) -> str:
    repository = (options.publishing.hub_id or "").rpartition("/")[2]
    model = untyped_stem(re.sub(r"(?i)(^|[-_.])gguf$", "", repository))
    return options.content.model_name or model
