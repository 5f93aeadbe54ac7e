"""ggml's pool of threads.

Without one, a build that lacks OpenMP starts its threads anew for each part of a graph.
"""

from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p, create_string_buffer

from .libllama import ggml

_PARAMETERS_SIZE = 1024  # more than ggml_threadpool_params takes


class ThreadPool:
    """The threads that compute on the CPU. Close it after the contexts that use it."""

    def __init__(self, threads: int) -> None:
        parameters = create_string_buffer(_PARAMETERS_SIZE)
        ggml("ggml_threadpool_params_init", None, c_void_p, c_int)(parameters, threads)
        self._pointer = CFUNCTYPE(c_void_p, c_void_p)(_of_the_cpu(b"ggml_threadpool_new"))(
            parameters
        )

    def attach(self, context: int) -> None:
        attach = ggml("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)
        attach(context, self._pointer, self._pointer)

    def close(self) -> None:
        CFUNCTYPE(None, c_void_p)(_of_the_cpu(b"ggml_threadpool_free"))(self._pointer)


def _of_the_cpu(function: bytes) -> int:
    registry = ggml("ggml_backend_reg_by_name", c_void_p, c_char_p)(b"CPU")
    return ggml("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)(
        registry, function
    )
