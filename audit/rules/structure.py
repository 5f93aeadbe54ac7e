"""Rules about the files themselves: that all are there, and that their tensor tables are valid."""

from collections import Counter

from gguf import GGUFValueType, Keys

from ...report import excerpt, some_of
from ...storage.gguf.header import TensorInfo, aligned
from ...storage.gguf.names import SPLIT_COUNT, SPLIT_KEYS
from ...storage.gguf.types import block_of, is_known, type_name, unknown_types
from ..findings import CheckedModel, Fault, Faults, FindingKind, rule

AGAIN = "Download or convert it again."
_MAX_NAME = 63
_MAX_BYTES = 1 << 50

NOT_GGUF = FindingKind(
    "not-gguf",
    "error",
    "The file is something else, such as an HTML error page or a Git LFS pointer.",
    "Download the file itself.",
)
HEADER_DAMAGED = FindingKind(
    "header-damaged", "error", "The header is cut short, or cannot be parsed.", AGAIN
)


@rule("truncated", "error", "Finish the download, or convert it again.")
def truncated(model: CheckedModel) -> Faults:
    """A file ends before its tensors do."""
    for file, header in model.shards:
        if header.truncation:
            yield Fault(f"{file.name} is damaged: {header.truncation}.")


@rule("shard-missing", "error", "Put all the shards of one split in one folder.")
def shard_missing(model: CheckedModel) -> Faults:
    """A shard is absent, misnamed, or from another split."""
    if model.gap:
        model.unchecked.append("whether every tensor is there, since a shard is not.")
        yield Fault(f"It is part of a split model, and {model.gap}.")


@rule("split-keys-left", "error")
def split_keys_left(model: CheckedModel) -> Faults:
    """A whole file still has the keys of a shard. It is a warning if `split.count` is 0, which
    is how llama-gguf-split leaves a merged file."""
    count = model.header.get(SPLIT_COUNT, int)
    left = [key for key in SPLIT_KEYS if key in model.header.metadata]
    if left and len(model.shards) == 1 and not model.gap and count != 1:
        evidence = f"It holds the whole model, and {SPLIT_COUNT} is {count}."
        yield Fault(evidence, dict.fromkeys(left), is_doubtful=not count)


@rule("key-repeated", "error")
def key_repeated(model: CheckedModel) -> Faults:
    """A key occurs twice, which llama.cpp refuses. `repair` keeps its last value."""
    if repeated := model.header.repeated_keys:
        yield Fault(f"The header repeats {some_of(repeated)}.", {})


@rule("tensor-invalid", "error", AGAIN)
def tensor_invalid(model: CheckedModel) -> Faults:
    """A tensor's name is repeated or too long, or its shape does not fit its type."""
    infos = [info for shard in model.shards for info in shard.header.tensors]
    if repeated := [name for name, n in Counter(info.name for info in infos).items() if n > 1]:
        yield Fault(f"More than one tensor is called {some_of(repeated)}.")
    if long := [excerpt(info.name) for info in infos if len(info.name) > _MAX_NAME]:
        yield Fault(f"llama.cpp takes names of {_MAX_NAME} bytes at most, and not {some_of(long)}.")
    if odd := [f"{i.name} ({type_name(i.type)}, {list(i.shape)})" for i in infos if _misfits(i)]:
        yield Fault(f"No tensor of its type can have the shape of {some_of(odd, 3)}.")


def _misfits(info: TensorInfo) -> bool:
    if not is_known(info.type):
        return False
    block = block_of(info.type)[0]
    return bool((info.shape or (1,))[-1] % block) or info.size > _MAX_BYTES


@rule("tensor-layout", "error", AGAIN)
def tensor_layout(model: CheckedModel) -> Faults:
    """Tensors overlap, or do not follow each other at the alignment that llama.cpp requires."""
    for file, header in model.shards:
        stated, alignment = header.metadata.get(Keys.General.ALIGNMENT), header.alignment
        if stated and (stated.type != GGUFValueType.UINT32 or alignment.bit_count() != 1):
            yield Fault(f"The alignment of {file.name}, {alignment}, is not a UINT32 power of two.")
        expected, before = 0, "the start"
        for info in header.tensors:
            if expected is not None and info.offset != expected:
                relation = "overlaps" if info.offset < expected else "leaves a gap after"
                yield Fault(
                    f"In {file.name}, {info.name} {relation} {before}: it begins at "
                    f"{info.offset:,}, and should at {expected:,}."
                )
                break
            is_sized = is_known(info.type)
            expected = aligned(info.offset + info.size, alignment) if is_sized else None
            before = info.name


@rule("bytes-unclaimed", "error", AGAIN)
def bytes_unclaimed(model: CheckedModel) -> Faults:
    """Some bytes belong to no tensor, as when a resumed download repeated a block and displaced
    every weight after it. It is a warning if they are zeros, which may only be padding."""
    if model.has_unrepaired("tensor-invalid", "tensor-layout"):
        return
    for file, header in model.shards:
        if run := header.unclaimed:
            what = "zero bytes" if run.is_blank else "bytes of data"
            evidence = f"{file.name} has {run.size:,} {what} after its last tensor."
            yield Fault(evidence, is_doubtful=run.is_blank)


@rule("tensor-type-unknown", "error", "Use the program that made it, or take another type.")
def tensor_type_unknown(model: CheckedModel) -> Faults:
    """A tensor has a type that glmtool's llama.cpp lacks, such as one of ik_llama.cpp's."""
    if error := unknown_types("It", [tensor.info.type for tensor in model.tensors.values()]):
        model.unchecked.append("the tensors of unknown types, and whether llama.cpp loads it.")
        yield Fault(error.cause)
