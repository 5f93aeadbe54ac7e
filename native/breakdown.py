"""Read llama.cpp's own account of a context's buffers.

It has no C function for this. The C++ one returns a std::map, whose tree is walked here.
"""

from collections.abc import Iterator
from ctypes import Structure, c_char_p, c_size_t, c_void_p
from typing import NamedTuple

from .context import Context
from .libllama import ggml

_GET_BREAKDOWN = "_Z26llama_get_memory_breakdownPK13llama_context"
_LOWEST_ADDRESS = 4096


class Buffers(NamedTuple):
    """The bytes that llama.cpp keeps in one type of buffer."""

    weights: int
    cache: int
    compute: int


class CppMap(Structure):
    """Room for a std::map of either C++ library."""

    _fields_ = (("words", c_size_t * 6),)


def breakdown(context: Context) -> dict[str, Buffers]:
    """Return a context's buffers by their type, such as CPU_REPACK."""
    items = map_items(ggml(_GET_BREAKDOWN, CppMap, c_void_p)(context.pointer), 4)
    name = ggml("ggml_backend_buft_name", c_char_p, c_void_p)
    return {name(kind).decode(): Buffers(*sizes) for kind, *sizes in items}


def map_items(found: CppMap, size: int) -> Iterator[list[int]]:
    """Yield each key with its value, which together are `size` words. A few small nodes leak."""
    words = found.words
    # In GNU's C++ library word 2 is the root's address, and a node's children begin at its word 2.
    # In LLVM's it is the number of items, the root is word 1, and a node begins with its children.
    is_llvm = 0 < words[2] < _LOWEST_ADDRESS
    root, children = (words[1], 0) if is_llvm else (words[2], 2)
    return _items(root, children, size)


def _items(address: int, children: int, size: int) -> Iterator[list[int]]:
    """A node is four words of links, and then its key and its value."""
    if address:
        node = (c_size_t * (4 + size)).from_address(address)
        yield node[4:]
        for child in node[children : children + 2]:
            yield from _items(child, children, size)
