"""Damage a GGUF's header, one field at a time. The gguf package says where each field lies."""

import re
import struct

import gguf
from gguf import GGUFValueType

from . import published


def _numbers(part):
    """Zero, huge, negative and nearly right, as the bytes of this field."""
    if part.dtype.kind == "f":
        values = (0, 3e38, -1, float("nan"))
        return {value: struct.pack(f"<{part.dtype.char}", value) for value in values}
    size, right = part.itemsize, int(part[0])
    values = {0, 1, right - 1, right + 1, 2 * right, 1 << 20, (1 << 8 * size - 1) - 1, -1}
    return {v: (v % (1 << 8 * size)).to_bytes(size, "little") for v in sorted(values - {right})}


def _patch(position, replacement):
    def write(source, target):
        data = bytearray(source.read_bytes())
        data[position : position + len(replacement)] = replacement
        target.write_bytes(data)

    return write


def _patches(name, field, labels):
    """`labels` names the field's parts, and None passes one over."""
    position = field.offset
    for label, part in zip(labels, field.parts, strict=False):
        for index in range(len(part) if label else 0):
            values = _numbers(part[index:])
            if label == "type":
                values = {code: struct.pack("<I", code) for code in (*range(13), 26, 30, 99)}
            for value, replacement in values.items():
                at = position + index * part.itemsize
                yield f"{name}: {label}[{index}] = {value}", _patch(at, replacement)
        position += part.nbytes


def _rewritten(key, value):
    return lambda source, target: published.copy(source, target, {key: value})


def _key_damages(key, field):
    labels = ["key length", None, "type"]
    if field.types[0] == GGUFValueType.ARRAY:
        labels += ["type", "count"]
    labels += ["length", None] if field.types[-1] == GGUFValueType.STRING else ["value"]
    yield from _patches(key, field, labels)
    if key == "general.architecture":
        others = ["", "llama", "glm4moe", "deepseek2", "bert", "t5", "mamba", "clip"]
    elif field.types[0] == GGUFValueType.ARRAY:
        others = [None, lambda items: items[:1], lambda items: items[:-1], lambda items: 2 * items]
    else:
        is_text = field.types[0] == GGUFValueType.STRING
        others = [None, *(["x", "none", "llama", "bert", "rwkv", "t5"] if is_text else [])]
    for number, other in enumerate(others):
        yield f"{key} = {f'list {number}' if callable(other) else other}", _rewritten(key, other)


def damages(path):
    """Each kind of damage by name, as a function that writes a damaged copy of a file."""
    reader, found = gguf.GGUFReader(path), {}
    for key, field in reader.fields.items():
        is_count = key.startswith("GGUF.")
        found.update(_patches(key, field, ["value"]) if is_count else _key_damages(key, field))
    for tensor in reader.tensors:
        labels = ["name length", None, "rank", "dimension", "type", "offset"]
        found.update(_patches(tensor.name, tensor.field, labels))
    return found


def by_kind(path):
    """The same in groups, since tensors and types far outnumber the settings' values."""
    architecture = gguf.GGUFReader(path).fields["general.architecture"].contents()
    kinds = {
        "count": r"GGUF\.",
        "setting": rf"{architecture}\.\S+( =|: value)",
        "tokenizer": r"tokenizer\.\S+( =|: value)",
        "key": rf"(general|tokenizer|{architecture})\.",
        "tensor": "",
    }
    groups = {kind: {} for kind in kinds}
    for name, write in damages(path).items():
        groups[next(kind for kind in kinds if re.match(kinds[kind], name))][name] = write
    return groups
