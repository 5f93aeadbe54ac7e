"""GGUFs as other tools leave them, written by the gguf package and not by us."""

import gguf
import numpy as np
from gguf import GGUFValueType

TEMPLATE = "tokenizer.chat_template"
EOS, EOT, EOM = (f"tokenizer.ggml.{name}_token_id" for name in ("eos", "eot", "eom"))
ALL_IDS = "tokenizer.ggml.eos_token_ids"
NO_STOPS_BUT_EOS = dict.fromkeys((EOT, EOM, ALL_IDS))
_TYPES = {bool: GGUFValueType.BOOL, int: GGUFValueType.UINT32, float: GGUFValueType.FLOAT32}


def copy(source, target, changes=(), tensors=lambda name, data: data, **splitting):
    """None removes a key, and a function changes its value. `tensors` may return None too."""
    reader, changes = gguf.GGUFReader(source), dict(changes)
    architecture = reader.fields["general.architecture"].contents()
    changes = {key.replace("{arch}", architecture): value for key, value in changes.items()}
    writer = gguf.GGUFWriter(target, changes.pop("general.architecture", architecture), **splitting)
    if alignment := changes.pop("general.alignment", None):
        writer.add_custom_alignment(alignment)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            value = changes.pop(key, lambda value: value)
            if (value := value(field.contents()) if callable(value) else value) is not None:
                writer.add_key_value(key, value, field.types[0], field.types[-1])
    for key, value in changes.items():
        if value is not None:
            writer.add_key_value(key, value, _TYPES.get(type(value), GGUFValueType.STRING))
    for tensor in reader.tensors:
        if (data := tensors(tensor.name, np.array(tensor.data))) is not None:
            kept_type = tensor.tensor_type if data.dtype == tensor.data.dtype else None
            writer.add_tensor(tensor.name, data, raw_dtype=kept_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target if target.exists() else sorted(target.parent.glob(f"{target.stem}-0*.gguf"))


def tensor_bytes(*paths):
    return {t.name: t.data.tobytes() for path in paths for t in gguf.GGUFReader(path).tensors}


def at(index, value):
    """A change to one item of a list."""
    return lambda items: [*items[:index], value, *items[index + 1 :]]
