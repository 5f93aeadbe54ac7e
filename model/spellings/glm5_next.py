"""GLM-5.3-Flash and its projector, which several forks converted before llama.cpp could."""

from gguf import Keys

from ...storage.gguf.header import Metadata
from ...storage.gguf.reader import Header
from .spelling import Spelling

SWIGLU_CLAMP = "clip.vision.swiglu_clamp"
LEAST_IMAGE_TOKENS, MOST_IMAGE_TOKENS = 16, 8000
"""The image processor's budget, which the forks had in their code."""
_SWIGLU_LIMIT = "clip.vision.swiglu_limit"
_VISION = Keys.ClipVision


def _pixel_budget(header: Header) -> Metadata:
    patch, merge = (
        header.get(key, int) for key in (_VISION.PATCH_SIZE, _VISION.SPATIAL_MERGE_SIZE)
    )
    pixels = ((patch or 0) * (merge or 2)) ** 2
    budget: Metadata = {
        _VISION.IMAGE_MIN_PIXELS: LEAST_IMAGE_TOKENS * pixels,
        _VISION.IMAGE_MAX_PIXELS: MOST_IMAGE_TOKENS * pixels,
    }
    return budget if 0 < MOST_IMAGE_TOKENS * pixels < 2**32 else {}


def _projector(kind: str) -> Spelling:
    return Spelling(
        name=f"an early projector of GLM-5.3-Flash, of the type {kind}",
        architecture="clip",
        with_keys={Keys.Clip.PROJECTOR_TYPE: kind, _SWIGLU_LIMIT: None},
        renames={"{arch}.vision.swiglu_limit": "{arch}.vision.swiglu_clamp"},
        values={Keys.Clip.PROJECTOR_TYPE: "glm5v"},
        defaults=_pixel_budget,
    )


SPELLINGS = (
    # unsloth's fork wrote these two.
    Spelling(
        name="an early GLM-5.3-Flash, with the architecture glm5next",
        architecture="glm5next",
        becomes="glm5-next",
    ),
    _projector("glm5next"),
    # llama.cpp's own first draft wrote this. It still loads, and then nothing is clamped.
    _projector("glm4v"),
    # With other names, these two would load, and their linear attention would be wrong.
    Spelling(
        name="a GLM-5.3-Flash for patrickbdevaney's fork of llama.cpp",
        architecture="glm5-next",
        with_keys={"{arch}.attention.hc.mult": None},
        obstacle="its tensors have other names, and ssm_a has the other sign",
    ),
    Spelling(
        name="a GLM-5.3-Flash for DwarfStar",
        architecture="glm5-next",
        with_tensor="blk.0.kda_a_log.weight",
        obstacle="its tensors have other names and types, and its decay rates are logarithms",
    ),
)
