"""The model families. To add one, write a module that declares its Family, and list it here."""

from ....report import UnsupportedError, excerpt
from ..checkpoint.config import Config
from . import (
    chatglm,
    glm,
    glm4,
    glm4_moe,
    glm4_moe_lite,
    glm5_next,
    glm_dsa,
    granite,
    llama,
    olmo3,
    qwen,
    smolvlm,
)
from .parts.family import Family

FAMILIES = (
    *(chatglm.FAMILY, glm.FAMILY, glm4.FAMILY, glm4.VISION, glm4_moe.FAMILY, glm4_moe.VISION),
    *(glm4.OCR, glm4_moe_lite.FAMILY, glm_dsa.FAMILY, glm5_next.FAMILY),
    *(llama.FAMILY, qwen.QWEN2, qwen.QWEN3, olmo3.FAMILY, smolvlm.FAMILY),
    *(granite.FAMILY, granite.DENSE_HYBRID, granite.WITH_EXPERTS),
)
# This class is GLM-4.1V's or GLM-4.5V's structure, and its text model's type says which.
_EITHER_VISION = ("Glm46VForConditionalGeneration", "glm46v")
_GLM_5_4 = ("GlmLoopForConditionalGeneration", "glm_loop")


def families_of(architecture: str) -> list[Family]:
    """The families that convert to this GGUF architecture."""
    return [family for family in FAMILIES if family.architecture == architecture]


def find_family(config: Config) -> Family:
    """Return the family of a config's architecture, or refuse it with the supported ones."""
    classes = config.get("architectures") or []
    if not isinstance(classes, list):
        raise config.invalid("architectures", "a list of class names")
    found = classes[0] if classes else config.get("model_type")
    if isinstance(found, str):
        found = found.removeprefix("FSDP")  # the trainer's wrapper renames the class
    if found in _GLM_5_4:
        raise UnsupportedError(
            f"{config.where} is for GLM-5.4, which this llama.cpp cannot run.",
            "It has no architecture for that model yet, so a GGUF of it would not load.",
        )
    if found in _EITHER_VISION:
        found = str(config.section("text_config").get("model_type", "glm4v")).removesuffix("_text")
    for family in FAMILIES:
        if found in (*family.classes, family.model_type):
            return family
    described = f"is for {excerpt(found)}" if found else "names no architecture"
    supported = ", ".join(
        [*(name for each in FAMILIES for name in each.classes), _EITHER_VISION[0]]
    )
    raise UnsupportedError(f"{config.where} {described}.", f"The supported ones are {supported}.")
