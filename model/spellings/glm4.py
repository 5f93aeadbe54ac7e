"""GLM-4-0414, Z1 and GLM-OCR, whose architecture is glm4."""

from .spelling import Spelling

SPELLINGS = (
    # A fix of April 2025 was used for uploads, and llama.cpp then merged another.
    Spelling(
        name="an early GLM-4-0414, with the architecture chatglm",
        architecture="chatglm",
        with_tensor="blk.0.post_ffw_norm.weight",
        becomes="glm4",
    ),
    Spelling(
        name="Ollama's GLM-OCR",
        architecture="glmocr",
        obstacle="it keeps each gate apart from its up projection, and holds the projector too",
    ),
)
