"""Our matrices are small. The thread pools of NumPy's and SciPy's BLAS would only fight over them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import scipy.linalg  # noqa: F401  # The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Only the main thread sets the limit. It is global, and several threads could leave it set."""
    is_main = threading.current_thread() is threading.main_thread()
    with _controller.limit(limits=1, user_api="blas") if is_main else nullcontext():
        yield
