"""Read llama.cpp's compute graph, and find what would abort it only once the graph is computed."""

import struct
from ctypes import Structure, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint, c_void_p
from itertools import count

from .libllama import ggml, llama

IS_COMPUTED = 16  # a ggml_tensor_flag
_GRAPH_RESERVE = "_Z19llama_graph_reserveP13llama_contextjjj"  # it is exported only as C++
_NORMS = ("NORM", "RMS_NORM", "L2_NORM")
_ELEMENTWISE = ("ADD", "SUB", "MUL", "DIV")
_PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")
NOT_FOR_MATRICES = ("i8", "i16", "i32", "i64", "f64", "q8_1", "q8_K")
_MAX_WINDOW = 1 << 24  # llama.cpp allocates by the window's size, whatever the context's is
_ALWAYS_ROTATED = (b"chatglm", b"glm4", b"glm4moe")  # with no rope, they set an unused input
_MROPE = 8  # a bit of the rope's mode


class GgmlTensor(Structure):
    """The fields of ggml_tensor."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("sizes", c_int64 * 4),
        ("strides", c_size_t * 4),
        ("op", c_int),
        ("op_parameters", c_int32 * 16),
        ("flags", c_int32),
        ("sources", c_void_p * 10),
        ("view_source", c_void_p),
        ("view_offset", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
        ("extra", c_void_p),
        ("padding", c_char * 8),
    )


def graph_fault(context: int) -> str | None:
    """Say why this context would abort on its first token, if it would. Nothing is computed."""
    graph = ggml(_GRAPH_RESERVE, c_void_p, c_void_p, c_uint, c_uint, c_uint)(context, 1, 1, 1)
    size = ggml("ggml_graph_n_nodes", c_int, c_void_p)(graph) if graph else 0
    node_at = ggml("ggml_graph_node", c_void_p, c_void_p, c_int)
    nodes = [GgmlTensor.from_address(node_at(graph, index)) for index in range(size)]
    return _model_fault(context, nodes) or next(filter(None, map(_fault, nodes)), None)


def _model_fault(context: int, nodes: list[GgmlTensor]) -> str | None:
    api, architecture = llama(), (c_char * 64)()
    model = api.llama_get_model(context)
    if (window := api.llama_model_n_swa(model) % 2**32) > _MAX_WINDOW:
        return f"attention.sliding_window is {window}, over the limit of {_MAX_WINDOW}"
    api.llama_model_meta_val_str(model, b"general.architecture", architecture, len(architecture))
    if nodes and architecture.value in _ALWAYS_ROTATED and "ROPE" not in map(operation_of, nodes):
        return "rope.dimension_count is 0"
    return None


def _fault(node: GgmlTensor) -> str | None:
    """These are the assertions of ggml's CPU kernels that a GGUF's header can break."""
    operation = operation_of(node)
    if operation == "ROPE":
        return _rope_fault(node)
    if operation in _NORMS:
        (epsilon,) = struct.unpack_from("f", node.op_parameters)
        return None if epsilon >= 0 else f"a norm's epsilon is {epsilon:g}"
    if operation in _ELEMENTWISE:
        operand = GgmlTensor.from_address(node.sources[1])
        if _type_of(node) == "f32" != _type_of(operand):
            return f"{_name_of(operand)} is {_type_of(operand).upper()}, and must be F32"
    elif operation in (*_PRODUCTS, "GET_ROWS"):
        matrix = GgmlTensor.from_address(node.sources[0])
        # Rows of a table of ids are integers, but those of the embedding cannot be.
        has_weights = operation in _PRODUCTS or matrix.name == b"token_embd.weight"
        if has_weights and _type_of(matrix) in NOT_FOR_MATRICES:
            return f"{_name_of(matrix)} is {_type_of(matrix).upper()}, which cannot hold weights"
    return None


def _rope_fault(node: GgmlTensor) -> str | None:
    rotated, mode = node.op_parameters[1:3]
    head, sections = node.sizes[0], node.op_parameters[11:14]
    if rotated % 2 or not 0 <= rotated <= head:
        return f"rope.dimension_count is {rotated % 2**32}, and must be even and at most {head}"
    if mode & _MROPE and max(sections) <= 0:
        return "rope.dimension_sections has no section"
    (base,) = struct.unpack_from("f", node.op_parameters, 5 * 4)
    if rotated and base <= 0:  # no abort, but every logit would be a NaN
        return f"rope.freq_base is {base:g}, and must be positive"
    return None


def operation_of(node: GgmlTensor) -> str:
    """Return ggml's name for a node's operation, such as MUL_MAT."""
    return ggml("ggml_op_name", c_char_p, c_int)(node.op).decode()


def operation(name: str) -> int:
    """Return the number of ggml's operation of this name."""
    name_of = ggml("ggml_op_name", c_char_p, c_int)
    return next(op for op in count() if name_of(op) == name.encode())


def _type_of(tensor: GgmlTensor) -> str:
    return ggml("ggml_type_name", c_char_p, c_int)(tensor.type).decode()


def _name_of(tensor: GgmlTensor) -> str:
    return tensor.name.decode(errors="replace")
