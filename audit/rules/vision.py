"""Rules on a model and the projector that belongs to it. Either may be the file that is checked."""

import shlex

from gguf import Keys

from ...model.model_file import ModelFile
from ...model.projector import lacks_rope_sections, misfit, models_of, projectors_of
from ...storage.gguf.header import int32s
from ..findings import CheckedModel, Fault, Faults, once, rule

_SECTIONS = Keys.Rope.DIMENSION_SECTIONS
_USUAL_SECTIONS = (8, 12, 12, 0)
_VISION = Keys.ClipVision
_NEEDED = (
    *(_VISION.EMBEDDING_LENGTH, _VISION.BLOCK_COUNT, _VISION.Attention.HEAD_COUNT),
    *(_VISION.PATCH_SIZE, _VISION.IMAGE_MEAN, _VISION.IMAGE_STD),
)


@once
def _pairs(file: CheckedModel) -> list[tuple[ModelFile, ModelFile]]:
    if file.projector:
        return [(file, file.projector)]
    if not file.is_local:
        return []
    if file.is_projector:
        return [(model, file) for model in models_of(file)]
    return [(file, projector) for projector in projectors_of(file)] if file.is_model else []


@rule("projector-keys", "error", "Convert it again, with `glmtool convert --mmproj`.")
def projector_keys(file: CheckedModel) -> Faults:
    """A vision projector lacks a key that llama.cpp needs."""
    is_for_images = file.is_projector and file.value(Keys.Clip.HAS_VISION_ENCODER)
    if is_for_images and (absent := [key for key in _NEEDED if file.value(key) is None]):
        yield Fault(f"It lacks {', '.join(absent)}.")


@rule("projector-misfit", "error", "Use the projector that was made from the same checkpoint.")
def projector_misfit(file: CheckedModel) -> Faults:
    """A projector has another width or design than its model takes. It is the one that `--mmproj`
    names, or one beside the model whose name says that it belongs to it."""
    for model, projector in _pairs(file):
        if cause := misfit(model, projector):
            yield Fault(f"{projector} does not fit {model}: {cause}.")


@rule("projector-spelling", "error", "Run `glmtool repair` on the projector.")
def projector_spelling(file: CheckedModel) -> Faults:
    """The model's projector has keys that llama.cpp reads under other names. It is a warning if the
    projector only lies beside the model, and `--mmproj` does not name it."""
    for _, projector in _pairs(file):
        if found := projector.spelling:
            command = f"glmtool repair {shlex.quote(str(projector))}"
            yield Fault(
                f"{projector} is {found.name}, whose keys llama.cpp reads under other names.",
                remedy=f"Run `{command} --in-place`, or with -o FILE for a copy.",
                is_doubtful=file.projector is None,
            )


@rule("rope-sections", "error", "Convert it again: older converters also ordered its rows wrongly.")
def rope_sections(file: CheckedModel) -> Faults:
    """A GLM that sees has no rope sections, so llama.cpp aborts on an image. Its source, its
    template or its projector shows that it sees."""
    if not lacks_rope_sections(file):
        return
    wanted = file.reference and file.reference.mathematics.get(file.key(_SECTIONS))
    in_template = any("<|begin_of_image|>" in template for template in file.templates.values())
    if wanted or in_template or any(not misfit(*pair) for pair in _pairs(file)):
        if file.integer(Keys.Rope.DIMENSION_COUNT) == 2 * sum(_USUAL_SECTIONS):
            wanted = wanted or int32s(_USUAL_SECTIONS)
        # In glm4, the sections also change which rows of Q and K are rotated together.
        changes = (
            {file.key(_SECTIONS): wanted} if wanted and file.architecture == "glm4moe" else None
        )
        yield Fault(f"{file.key(_SECTIONS)} is absent.", changes)
