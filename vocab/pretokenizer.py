"""Recognise a pre-tokenizer by its steps, which a fine-tune's added tokens do not change."""

from typing import Any

from gguf import Keys, TokenType

from ..report import GlmtoolError, NeedsOptionError, OptionError, excerpt
from ..storage.gguf.header import stand_in
from .bpe import spell
from .draft import VocabDraft
from .vocab import BYTE_LEVEL, Vocab

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
GLM_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ONE_DIGIT = GLM_PATTERN.replace("{1,3}", "")
_EACH_DIGIT = "each digit alone"

# (steps, whole words first) → llama.cpp's name
_NAMES = {
    ((GLM_PATTERN,), True): "llama-bpe",
    ((GLM_PATTERN,), False): "dbrx",
    ((_ONE_DIGIT,), False): "qwen2",
    ((_EACH_DIGIT, _GPT2), False): "smollm",
    ((_GPT2,), False): "gpt-2",
}
# These split alike. GLM's names also tell llama.cpp that there is no BOS.
_GLM_NAMES = {"llama-bpe": "glm4", "dbrx": "chatglm-bpe"}


def steps_of(component: Any) -> list[dict[str, Any]]:
    """A tokenizer.json component, with its sequences flattened."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    nested = next(value for value in component.values() if isinstance(value, list))
    return [step for part in nested for step in steps_of(part)]


def splitting_steps(pre_tokenizer: Any) -> list[str]:
    """Describe each step of a tokenizer.json's pre-tokenizer, by its regex if it has one."""
    steps = []
    for step in steps_of(pre_tokenizer):
        match step:
            case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
                steps += [_GPT2] if step.get("use_regex", True) else []
            case {"type": "Digits", "individual_digits": True}:
                steps.append(_EACH_DIGIT)
            case {"type": "Split", "pattern": {"Regex": str(regex)}} if _keeps_matches(step):
                steps.append(regex)
            case _:
                steps.append(str(step))
    return steps


def _keeps_matches(split: dict[str, Any]) -> bool:
    behaviour = (split.get("behavior"), bool(split.get("invert")))
    return behaviour in (("Isolated", False), ("Removed", True))


def recognise(draft: VocabDraft, is_glm: bool, where: str, default: str | None) -> str:
    """Return llama.cpp's name for the draft's pre-tokenizer, or else `default`, or refuse it."""
    # A ranks file leaves its pattern to the checkpoint's code, which is never run.
    steps = (GLM_PATTERN,) if draft.splitting is None and is_glm else draft.splitting
    if steps and (name := _NAMES.get((steps, draft.whole_words_first))):
        return _GLM_NAMES.get(name, name) if is_glm else name
    if default is not None:
        return default
    cause = (
        f"has an unknown pre-tokenizer, {excerpt(list(steps), 240)}"
        if steps is not None
        else "does not say how text is split, and its added tokens are not GLM's"
    )
    raise NeedsOptionError(
        f"{where} {cause}.", "If llama.cpp has one that splits alike, name it with --pre-tokenizer."
    )


def require_known_to_llama_cpp(name: str) -> None:
    """Refuse a pre-tokenizer's name that llama.cpp does not have.

    llama.cpp lists its names nowhere, so load the smallest vocabulary that uses this one.
    """
    from ..native.model import Model  # imported here to keep `inspect` quick

    tokens = [spell(bytes([byte])) for byte in range(256)]
    types: list[int] = [TokenType.NORMAL] * len(tokens)
    probe = Vocab(model=BYTE_LEVEL, pre_tokenizer=name, tokens=tokens, types=types, merges=["a b"])
    with stand_in({Keys.General.ARCHITECTURE: "llama", **probe.metadata()}, []) as path:
        try:
            Model(path, vocab_only=True).close()
        except GlmtoolError as error:
            raise OptionError(
                f"llama.cpp has no pre-tokenizer called {name!r}, so the file would not load.",
                f"Its names include {', '.join([*_GLM_NAMES.values(), *_NAMES.values()])}.",
            ) from error
