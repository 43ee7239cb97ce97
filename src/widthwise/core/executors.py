"""Run independent tasks here, or on any `concurrent.futures.Executor`, with the same results."""

import functools
import itertools
import multiprocessing
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import joblib

from widthwise.core.arrays import on_callers_device
from widthwise.core.blas import serial_blas
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import memory_limit
from widthwise.core.progress import progress

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_REMOTE_TASKS_IN_FLIGHT = 128
_CONNECT_SECONDS = 3
_local_worker = threading.local()


def run_tasks(
    function: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    executor: Executor | None,
    description: str,
    floats: float = 1.0,
) -> Iterator[_Result]:
    """Yield `function(task)` in the order of `tasks`, under a progress bar.

    Without an executor the tasks share this machine's cores, as far as its memory holds `floats`
    numbers for each. Only a few are in flight at a time, so memory does not grow with their
    number, and an error or Ctrl-C cancels the rest.
    """
    with ExitStack() as stack:
        advance = stack.enter_context(progress(description, len(tasks)))
        in_flight = _REMOTE_TASKS_IN_FLIGHT
        if executor is None:
            threads = 1 if hasattr(_local_worker, "abandoned") else joblib.cpu_count()
            threads = max(min(threads, int(memory_limit() / 8 / floats)), 1)
            executor, in_flight = stack.enter_context(_local_pool(threads)), 2 * threads
        if isinstance(executor, ThreadPoolExecutor):  # another process has its own devices
            function = on_callers_device(function)
        futures = (executor.submit(functools.partial(_run, function, task)) for task in tasks)
        pending = deque(itertools.islice(futures, in_flight))
        try:
            while pending:
                result = pending[0].result()
                pending.popleft()
                pending.extend(itertools.islice(futures, 1))
                advance(1)
                yield result
        finally:
            for future in pending:
                future.cancel()


def run_tiles(
    function: Callable[[_Task], _Result],
    tiles: Sequence[_Task],
    executor: Executor | None,
    description: str,
    floats: float,
) -> Iterator[_Result]:
    """`run_tasks`, except that a lone tile is spared the milliseconds of starting a thread."""
    if len(tiles) == 1 and executor is None:
        return map(function, tiles)
    return run_tasks(function, tiles, executor, description, floats)


def stop_if_abandoned() -> None:
    """Long tasks call this now and then, so that they end soon after an error or Ctrl-C."""
    if (abandoned := getattr(_local_worker, "abandoned", None)) and abandoned.is_set():
        raise CancelledError


def as_executor(executor: Any) -> Executor | None:
    """`executor`, once it is known to be one; a Dask client stands for its own.

    JAX hangs in a forked process, so a pool that forks gives way to this machine's threads.
    """
    if isinstance(executor, ProcessPoolExecutor) and executor.submit(_is_forked).result():
        warnings.warn(
            "JAX hangs in a forked process, so threads do the work of this pool. To use its "
            'processes, make it with mp_context=multiprocessing.get_context("spawn").',
            stacklevel=2,
        )
        return None
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is None or isinstance(executor, Executor):
        return executor
    raise InvalidInput(f"executor must be a concurrent.futures.Executor, not {executor!r}.")


def if_open(executor: Executor | None) -> Executor | None:
    """`executor`, or None once it has been shut down: a fit may outlive the one that made it."""
    try:
        if executor is not None:
            executor.submit(int).cancel()
    except Exception:  # Each kind of executor has an error of its own for this.
        return None
    return executor


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """The workers of the Dask scheduler at `address`; without an address, this machine."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InvalidInput('A scheduler needs Dask: pip install "widthwise[dask]".') from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"No Dask scheduler answers at {address}: start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except TimeoutError as error:
            raise InvalidInput(
                f"The scheduler has no workers: start some with `dask worker {address}`."
            ) from error
        yield as_executor(client)


def _is_forked() -> bool:
    """Asked of a worker: a pool does not say how it starts them, nor does `get_start_method`."""
    return type(multiprocessing.current_process()).__name__ == "ForkProcess"


def _run(function: Callable[[_Task], _Result], task: _Task) -> _Result:
    with serial_blas():
        return function(task)


@contextmanager
def _local_pool(threads: int) -> Iterator[Executor]:
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_local_worker, "abandoned", abandoned)
    )
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
