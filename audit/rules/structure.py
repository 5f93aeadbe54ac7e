"""The files: whether they are all there, and whether their tables of tensors make sense."""

from collections import Counter

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType, Keys

from ...report import excerpt, some_of
from ...storage.gguf.header import TensorInfo, aligned, type_name
from ...storage.gguf.names import SPLIT_COUNT, SPLIT_KEYS
from ..findings import Fault, Faults, Kind, Subject, rule

AGAIN = "Download or convert it again."
_MAX_NAME = 63
_MAX_BYTES = 1 << 50

NOT_GGUF = Kind(
    "not-gguf",
    "error",
    "The file is something else, such as an HTML error page or a Git LFS pointer.",
    "Download the file itself.",
)
HEADER_DAMAGED = Kind(
    "header-damaged", "error", "The header is cut short, or cannot be parsed.", AGAIN
)


@rule("truncated", "error", "Finish the download, or convert it again.")
def truncated(subject: Subject) -> Faults:
    """A file ends before its tensors do."""
    for file, header in subject.shards:
        if header.shortfall:
            yield Fault(f"{file.name} is damaged: {header.shortfall}.")


@rule("shard-missing", "error", "Put all the shards of one split in one folder.")
def shard_missing(subject: Subject) -> Faults:
    """A shard is absent, misnamed, or from another split."""
    if subject.gap:
        subject.unchecked.append("whether every tensor is there, since a shard is not.")
        yield Fault(f"It is part of a split model, and {subject.gap}.")


@rule("split-keys-left", "error")
def split_keys_left(subject: Subject) -> Faults:
    """A whole file still has the keys of a shard. It is a warning if they count no shards, as
    llama-gguf-split leaves them."""
    count = subject.header.get(SPLIT_COUNT, int)
    left = [key for key in SPLIT_KEYS if key in subject.header.metadata]
    if left and len(subject.shards) == 1 and not subject.gap and count != 1:
        evidence = f"It holds the whole model, and {SPLIT_COUNT} is {count}."
        yield Fault(evidence, dict.fromkeys(left), is_doubtful=not count)


@rule("key-repeated", "error")
def key_repeated(subject: Subject) -> Faults:
    """A key stands twice, which llama.cpp refuses. Its last value is kept."""
    if repeated := subject.header.repeated_keys:
        yield Fault(f"The header repeats {some_of(repeated)}.", {})


@rule("tensor-invalid", "error", AGAIN)
def tensor_invalid(subject: Subject) -> Faults:
    """A tensor's name is repeated or too long, or its shape does not fit its type."""
    infos = [info for shard in subject.shards for info in shard.header.tensors]
    if repeated := [name for name, n in Counter(info.name for info in infos).items() if n > 1]:
        yield Fault(f"More than one tensor is called {some_of(repeated)}.")
    if long := [excerpt(info.name) for info in infos if len(info.name) > _MAX_NAME]:
        yield Fault(f"llama.cpp takes names of {_MAX_NAME} bytes at most, and not {some_of(long)}.")
    if odd := [f"{i.name} ({type_name(i.type)}, {list(i.shape)})" for i in infos if _misfits(i)]:
        yield Fault(f"No tensor of its type can have the shape of {some_of(odd, 3)}.")


def _misfits(info: TensorInfo) -> bool:
    if info.type not in GGML_QUANT_SIZES:
        return False
    block = GGML_QUANT_SIZES[GGMLQuantizationType(info.type)][0]
    return bool((info.shape or (1,))[-1] % block) or info.size > _MAX_BYTES


@rule("tensor-layout", "error", AGAIN)
def tensor_layout(subject: Subject) -> Faults:
    """Tensors overlap, or do not follow each other at the alignment that llama.cpp requires."""
    for file, header in subject.shards:
        stated, alignment = header.metadata.get(Keys.General.ALIGNMENT), header.alignment
        if stated and (stated.type != GGUFValueType.UINT32 or alignment.bit_count() != 1):
            yield Fault(f"The alignment of {file.name}, {alignment}, is no UINT32 power of two.")
        expected, before = 0, "the start"
        for info in header.tensors:
            if expected is not None and info.offset != expected:
                relation = "overlaps" if info.offset < expected else "leaves a gap after"
                yield Fault(
                    f"In {file.name}, {info.name} {relation} {before}: it begins at "
                    f"{info.offset:,}, and should at {expected:,}."
                )
                break
            is_sized = info.type in GGML_QUANT_SIZES
            expected = aligned(info.offset + info.size, alignment) if is_sized else None
            before = info.name


@rule("tensor-type-unknown", "warning", "Check it with the program that made it.")
def tensor_type_unknown(subject: Subject) -> Faults:
    """A tensor has a type that glmtool does not know, such as one from a fork of llama.cpp."""
    tensors = subject.tensors.values()
    if unknown := sorted({t.info.type for t in tensors} - GGML_QUANT_SIZES.keys()):
        subject.unchecked.append("the tensors of unknown types, and whether llama.cpp loads it.")
        yield Fault(f"It has tensors of {some_of(list(map(type_name, unknown)))}.")


RULES = (
    *(truncated, shard_missing, split_keys_left, key_repeated),
    *(tensor_invalid, tensor_layout, tensor_type_unknown),
)
