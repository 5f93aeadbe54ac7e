"""Decide which sources of guesses a model gets."""

from dataclasses import dataclass

from gguf import Keys, TokenType

from ...model.model_file import ModelFile
from ...options.drafts import LONGEST_DRAFT, draft_sources
from ...options.running import ChatOptions
from ...report import MismatchError, OptionError, UnsupportedError, excerpt

# llama.cpp has the layer's graph for these. With another, it may run the whole model instead.
_MTP_ARCHITECTURES = ("glm4moe", "deepseek2", "glm-dsa", "glm5-next")
_MTP_TENSOR = ".nextn.eh_proj.weight"
_OWN_LAYER = "Give -md the layer of this model's own checkpoint. `glmtool convert --mtp` writes it."
_USUAL_ROLLBACK = 3  # each costs a copy of every slot's recurrent state


@dataclass(frozen=True, kw_only=True)
class DraftPlan:
    """The sources of guesses. By default there are none."""

    lookup: bool = False
    mtp: bool = False
    is_mtp_optional: bool = False
    small: ModelFile | None = None
    """A small model, or an MTP layer in a file of its own."""
    longest: int | None = None

    @property
    def limit(self) -> int:
        """The most guesses in one draft."""
        if not (self.lookup or self.mtp or self.small):
            return 0
        return LONGEST_DRAFT if self.longest is None else self.longest

    @property
    def rollback(self) -> int:
        """The same, for a model with a recurrent state."""
        return min(self.limit, _USUAL_ROLLBACK) if self.longest is None else self.limit


def plan_drafts(file: ModelFile, small: ModelFile | None, options: ChatOptions) -> DraftPlan:
    """Choose the sources of guesses, from the options and from what the model has."""
    sources = draft_sources(options.spec_type) if options.draft_max != 0 else {"none"}
    is_auto, lack = "auto" in sources, why_no_mtp(file)
    if small and small.is_mtp_alone and "none" not in sources:
        _require_layer_of(file, small)
        sources -= {"mtp"}  # the model's own layer is not loaded
    elif small and "mtp" in sources:
        raise OptionError(
            f"--spec-type {options.spec_type} would not use {small}, which is no MTP layer alone.",
            "Leave out one of -md and --spec-type.",
        )
    if "mtp" in sources and lack:
        raise UnsupportedError(f"{file} cannot draft by MTP: {lack}.", "Leave out --spec-type.")
    return DraftPlan(
        lookup=options.lookup and (is_auto or "lookup" in sources),
        mtp="mtp" in sources or (is_auto and not (small or lack)),
        is_mtp_optional=is_auto,
        small=None if "none" in sources else small,
        longest=options.draft_max,
    )


def why_no_mtp(file: ModelFile) -> str | None:
    """Say why a model has no MTP layer that can be run, if so."""
    if (layers := sum(name.endswith(_MTP_TENSOR) for name in file.tensors)) != 1:
        return f"it has {layers or 'no'} MTP layers, and one is needed"
    if file.architecture not in _MTP_ARCHITECTURES:
        return f"glmtool runs that layer only for {', '.join(_MTP_ARCHITECTURES)}"
    return None


def require_same_vocabulary(file: ModelFile, small: ModelFile) -> None:
    """Refuse a draft model with other tokens.

    The two may differ only in the rows that pad the embedding.
    """
    ours, theirs = map(_without_padding, (file, small))
    if ours == theirs:
        return
    pairs = enumerate(zip(ours, theirs, strict=False))
    causes = (f"token {n} is {excerpt(b)}, not {excerpt(a)}" for n, (a, b) in pairs if a != b)
    cause = next(causes, f"it has {len(theirs):,} tokens, not {len(ours):,}")
    raise MismatchError(
        f"{small} cannot draft for {file}, as its vocabulary differs: {cause}.",
        _OWN_LAYER if small.is_mtp_alone else "Give -md a smaller model of the same family.",
    )


def _without_padding(file: ModelFile) -> list[str]:
    used = (n for n, kind in enumerate(file.vocab.types, 1) if kind != TokenType.UNUSED)
    return file.vocab.tokens[: max(used, default=None)]


def require_trunk(file: ModelFile) -> None:
    """Refuse an MTP layer that was given as the model itself."""
    if file.is_mtp_alone:
        raise UnsupportedError(
            f"{file} is only an MTP layer, which drafts for another GGUF.",
            "Name that model, and give this file to -md.",
        )


def _require_layer_of(file: ModelFile, layer: ModelFile) -> None:
    if lack := why_no_mtp(layer):
        raise UnsupportedError(f"{layer} cannot draft: {lack}.", "Leave out -md.")
    for key in (Keys.General.ARCHITECTURE, Keys.LLM.EMBEDDING_LENGTH):
        if (theirs := layer.value(key)) != (ours := file.value(key)):
            raise MismatchError(
                f"{layer} is the MTP layer of another model than {file}: its {layer.key(key)} is "
                f"{excerpt(theirs)}, not {excerpt(ours)}.",
                _OWN_LAYER,
            )
