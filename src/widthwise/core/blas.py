"""Keep BLAS to one thread inside parallel tasks, and leave the caller's setting as it was."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def serial_blas() -> Iterator[None]:
    """The tasks already fill the cores, and rounding must not depend on the machine's size.

    MKL and OpenMP keep a limit for each thread. OpenBLAS mostly keeps one for the whole process,
    which the first task to end must not lift.
    """
    with _process_limit, _libraries().limit(limits=1):
        yield


@functools.cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX factorises with SciPy's copy, which must be loaded)

    return ThreadpoolController()


class _ProcessLimit:
    """Holds the limits that all threads share at 1 while any task runs."""

    def __init__(self) -> None:
        self._lock, self._tasks = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._tasks == 0:
                self._limit = _in_passing(lambda: _libraries().limit(limits=1))
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if self._tasks == 0:
                _in_passing(self._limit.restore_original_limits)


_process_limit = _ProcessLimit()


def _in_passing(change: Callable[[], Any]) -> Any:
    """Change the limits from a thread that then ends, so that only the shared ones stay changed.

    Besides, threadpoolctl ignores every other thread while the one that set a shared limit lives.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(change).result()
