"""Keep the threads of numpy's and SciPy's matrix products from competing with our own."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def blas_threads(count: int) -> AbstractContextManager[object]:
    """Limit the threads of each matrix product. Tasks that run side by side should get one."""
    return _loaded_libraries().limit(limits=count, user_api="blas")


@cache
def _loaded_libraries() -> ThreadpoolController:
    return ThreadpoolController()
