"""Keep only a model's MTP layer, as a file that drafts for a GGUF which lacks one."""

from dataclasses import replace

from ...model.projector import MTP_PREFIX
from ...report import NotFoundError
from ...storage.gguf.header import layer_of
from ..content import ModelContent


def mtp_alone(content: ModelContent, source: object) -> ModelContent:
    """Leave out the other layers. llama.cpp needs all the keys, the embedding and the head."""
    if not content.mtp_layers:
        raise NotFoundError(f"{source} has no MTP layer.", "Leave out --mtp.")
    kept = {None, *content.mtp_layers}
    return replace(
        content,
        tensors={name: each for name, each in content.tensors.items() if layer_of(name) in kept},
        file_name=lambda outtype: MTP_PREFIX + content.file_name(outtype),
        fingerprint=f"{content.fingerprint} mtp",
    )
