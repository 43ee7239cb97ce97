"""Keep BLAS to one thread inside parallel tasks, and leave the caller's setting as it was."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController


class _SerialBlas:
    """Holds BLAS to one thread while any task runs in this process.

    The tasks already fill the cores, and rounding must not depend on the machine's size.
    """

    def __init__(self) -> None:
        self._lock, self._tasks = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        import scipy.linalg  # noqa: F401  (JAX factorises with SciPy's copy, which must be loaded)

        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            self._tasks += 1
            if self._tasks == 1:
                self._limit = _in_passing(lambda: self._libraries.limit(limits=1, user_api="blas"))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if self._tasks == 0:
                _in_passing(self._limit.restore_original_limits)


serial_blas = _SerialBlas()


def _in_passing(change: Callable[[], Any]) -> Any:
    """Change the limit from a thread that then ends.

    threadpoolctl ignores every other thread for as long as the one that set a limit lives.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(change).result()
