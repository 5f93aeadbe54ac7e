"""Find the projector that belongs to a model, and tell whether the two fit."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from gguf import Keys

from ..report import GlmtoolError, Reporter, excerpt
from ..storage.disk.input import LocalFile
from ..storage.gguf.names import SHARD_SUFFIX, model_stem
from .model_file import ModelFile, open_model

PREFIX, MTP_PREFIX = "mmproj-", "mtp-"
_GLM_KINDS = ("glm4v", "glm5v")
_NEEDS_SECTIONS = ("glm4", "glm4moe")  # llama.cpp aborts on an image in one that has none
_TYPE = re.compile(
    r"(?<![a-z0-9])(ud-)?(b?fp?(16|32)|[it]?q\d(_[a-z0-9]{1,3})*|mxfp4(_moe)?)(?![a-z0-9])"
)
_NO_NAME = {"mmproj", "model"}
_BEST_TYPES = ("-f16", "bf16", "f32")


def is_projector_name(name: str) -> bool:
    """True if a file's name says that it is a vision projector."""
    return "mmproj" in name.lower() and name.lower().endswith(".gguf")


def projector_kind(file: ModelFile) -> str | None:
    """Return llama.cpp's name for its design, such as glm4v."""
    keys = (Keys.Clip.PROJECTOR_TYPE, Keys.ClipVision.PROJECTOR_TYPE)
    return next(filter(None, (file.header.get(key, str) for key in keys)), None)


def lacks_rope_sections(model: ModelFile) -> bool:
    """True if the architecture needs rope sections for images, and the model has none."""
    sections = model.value(Keys.Rope.DIMENSION_SECTIONS)
    return model.architecture in _NEEDS_SECTIONS and not (
        isinstance(sections, list) and any(sections)
    )


def misfit(model: ModelFile, projector: ModelFile) -> str | None:
    """Say why the model cannot read this projector's rows, apart from its rope sections."""
    if not projector.is_projector:
        return f"it is no projector: its architecture is {excerpt(projector.architecture)}"
    theirs = projector.integer(Keys.ClipVision.PROJECTION_DIM)
    ours = model.integer(Keys.LLM.EMBEDDING_LENGTH)
    if theirs and theirs != ours:
        return f"its rows have {theirs:,} numbers, and the model's have {ours or 0:,}"
    if (kind := projector_kind(projector)) in _GLM_KINDS:
        if (kind == "glm5v") != (model.architecture == "glm5-next"):
            return f"it is a {kind} projector, and the model is {excerpt(model.architecture)}"
        if "<|begin_of_image|>" not in model.vocab.added:
            return "the model has no token <|begin_of_image|>"
    return None


def projectors_of(model: ModelFile) -> list[ModelFile]:
    """Return those beside a model whose names say that they are its own, the best type first."""
    folder = model.path.parent
    # A repository may keep each type in a folder, and the projector at its top.
    is_in_snapshot = folder.parents[1:] and folder.parents[1].name == "snapshots"
    folders = [folder, folder.parent] if is_in_snapshot else [folder]
    paths = {path.name: path for each in folders for path in _ggufs(each)}
    own = _words(model.path.name) | _words(_name_of(model))
    others = [_words(name) for name in paths if is_model_name(name)]
    is_alone = all(words <= own for words in others)
    found = []
    for projector in _opened(paths[name] for name in best_first(filter(is_projector_name, paths))):
        in_file_name, in_header = _words(projector.path.name), _words(_name_of(projector))
        if not in_file_name <= own and any(in_file_name <= words for words in others):
            continue  # it is named for another version of this model
        if any(words and words <= own for words in (in_file_name, in_header)) or (
            is_alone and not in_file_name
        ):
            found.append(projector)
    return found


def models_of(projector: ModelFile) -> Iterator[ModelFile]:
    """Yield each model beside a projector that would take it for its own."""
    paths = (path for path in _ggufs(projector.path.parent) if is_model_name(path.name))
    for model in _opened(paths):
        if model.is_model and any(each.path == projector.path for each in projectors_of(model)):
            yield model


def projector_in_repository(model_file: str, files: Iterable[str]) -> str | None:
    """Choose a model's projector among a repository's files.

    Choose by the files' names alone, as none is downloaded yet.
    """
    own = _words(PurePosixPath(model_file).name)
    candidates = best_first(filter(is_projector_name, files))
    return next((f for f in candidates if _words(PurePosixPath(f).name) <= own), None)


@contextmanager
def text_only_on_failure(reporter: Reporter) -> Iterator[None]:
    """Turn an error about a projector into a warning.

    A projector that the user did not name must not keep its model from running.
    """
    try:
        yield
    except GlmtoolError as error:
        reporter.warning(f"{error.cause} Without its projector, the model reads only text.")


def best_first(names: Iterable[str]) -> list[str]:
    """Sort projectors' names by their type: F16, BF16, F32, and then the rest."""
    return sorted(
        names, key=lambda name: ([kind not in name.lower() for kind in _BEST_TYPES], name)
    )


def is_model_name(name: str) -> bool:
    """True unless a GGUF's name marks a projector, an MTP layer, an imatrix or a later shard."""
    is_later_shard = SHARD_SUFFIX.search(name) and "-00001-of-" not in name
    is_companion = is_projector_name(name) or name.lower().startswith(MTP_PREFIX)
    return not (is_companion or is_later_shard or "imatrix" in name.lower())


def _ggufs(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[gG][gG][uU][fF]"))


def _opened(paths: Iterable[Path]) -> Iterator[ModelFile]:
    for path in paths:
        with suppress(GlmtoolError):
            yield open_model(LocalFile(path))


def _name_of(file: ModelFile) -> str:
    return file.header.get(Keys.General.NAME, str) or ""


def _words(name: str) -> set[str]:
    """The words that name a model, without its type. 4.5V stays one word."""
    return (
        set(re.findall(r"[^\W_]+(?:\.\d\w*)?", _TYPE.sub(" ", model_stem(name).lower()))) - _NO_NAME
    )
