"""Read the pickle in a torch file without running code. It may describe only tensors."""

import io
import pickle
import pickletools
from collections import OrderedDict
from typing import Any, NamedTuple

from ....report import DamagedError, GlmtoolError, UnsupportedError, excerpt

_DTYPES = {
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "DoubleStorage": "F64",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
}


class TorchStorage(NamedTuple):
    """A flat array of elements, kept in the zip entry that `key` names."""

    dtype: str
    key: str


class TorchTensor(NamedTuple):
    """A view of a storage. The offset and the strides count elements."""

    storage: TorchStorage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Builds our own records for torch's tensors, and refuses every other class."""

    def __init__(self, data: bytes, where: str) -> None:
        super().__init__(io.BytesIO(data))
        self._where = where

    def find_class(self, module_name: str, global_name: str, /) -> Any:
        # Fresh lambdas, since a pickle can set attributes on whatever it is handed.
        match module_name, global_name:
            case "collections", "OrderedDict":
                return lambda: OrderedDict()
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: TorchTensor(*arguments[:4])
            case "torch._utils", "_rebuild_tensor_v3":  # its storage is bytes, and the type follows
                return lambda raw, *rest: TorchTensor(TorchStorage(rest[5], raw.key), *rest[:3])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch.storage", "UntypedStorage":
                return "U8"
            case "torch", name if name in _DTYPES:
                return _DTYPES[name]
            case _:
                raise UnsupportedError(
                    f"{self._where} holds {excerpt(f'{module_name}.{global_name}')}, which is not "
                    "a tensor and could run code.",
                    "Save the model's weights alone, as safetensors.",
                )

    def persistent_load(self, pid: Any, /) -> TorchStorage:
        _, dtype, key, *_ = pid
        return TorchStorage(dtype, key)


def unpickle_tensors(data: bytes, where: str) -> dict[str, TorchTensor]:
    """Read a pickled state dict as views of storages, and refuse anything else."""
    try:
        for opcode, argument, _ in pickletools.genops(data):
            # The unpickler would allocate a memo of that many entries.
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(data):
                raise ValueError("a memo index is out of range")
        loaded = _Unpickler(data, where).load()
    except GlmtoolError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DamagedError(
            f"{where} is damaged ({excerpt(error)}).", "Download it again."
        ) from error
    if not isinstance(loaded, dict) or not all(
        isinstance(name, str) and _is_tensor(view) for name, view in dict.items(loaded)
    ):
        raise UnsupportedError(
            f"{where} holds more than named tensors.", "Save the model's state_dict alone."
        )
    return dict(dict.items(loaded))


def _is_tensor(view: Any) -> bool:
    match view:
        case TorchTensor(TorchStorage(str(), str()), int(offset), tuple(shape), tuple(strides)):
            numbers = (offset, *shape, *strides)
            return len(shape) == len(strides) and all(type(n) is int and n >= 0 for n in numbers)
        case _:
            return False
