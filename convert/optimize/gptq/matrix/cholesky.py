"""LAPACK's Cholesky routines, called so that other threads go on meanwhile.

SciPy's own wrappers hold the interpreter's lock, and numpy's work in 64 bits at half the speed.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack  # pyright: ignore[reportAttributeAccessIssue]


def factor(matrix: np.ndarray) -> np.ndarray:
    """Return the upper triangle U for which U.T @ U is this symmetric matrix, in its memory."""
    upper = np.asfortranarray(matrix.T, np.float32)
    _call("spotrf", len(upper), upper, len(upper))
    for column in range(len(upper)):
        upper[column + 1 :, column] = 0
    return upper


def solve(upper: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return rows @ H⁻¹, where `upper` is H's `factor`."""
    solved = np.array(rows, np.float32, order="C")
    _call("spotrs", len(upper), len(solved), upper, len(upper), solved, len(upper))
    return solved


def _call(name: str, *arguments: int | np.ndarray) -> None:
    status = ctypes.c_int()
    pointers = (
        each.ctypes if isinstance(each, np.ndarray) else ctypes.byref(ctypes.c_int(each))
        for each in arguments
    )
    _routine(name)(b"U", *pointers, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"LAPACK's {name} ended with status {status.value}.")


@cache
def _routine(name: str) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
        exported.function, exported.signature.encode()
    )
    return ctypes.CFUNCTYPE(None)(address)
