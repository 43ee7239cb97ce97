"""The border between NumPy, where users' arrays live, and compiled JAX code."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def in_float64(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Run `function` under the JAX settings that our code assumes, and restore the caller's.

    The settings are local to a thread, so whatever a worker runs needs this decorator too.
    """

    @functools.wraps(function)
    def wrapped(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_matmul_precision("highest"),
        ):
            return function(*args, **kwargs)

    return wrapped


def default_device() -> Any:
    """Where JAX computes in this thread. Unlike `jax.default_backend`, it follows the caller."""
    chosen = jax.default_device.value  # a device, the name of a platform, or None
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_callers_device(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function` for another thread, which would not know of this one's `jax.default_device`."""
    chosen = jax.default_device.value

    def wrapped(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with jax.default_device(chosen):
            return function(*args, **kwargs)

    return wrapped


def bucket(size: int, smallest: int = 16) -> int:
    """Round up to one of four sizes an octave, so that nearby sizes share one compilation."""
    step = max(smallest, 1 << max((size - 1).bit_length() - 3, 0))
    return max(-(-size // step), 1) * step


def pad_to(array: np.ndarray, *shape: int) -> np.ndarray:
    """Extend the leading axes of `array` to `shape` with zeros."""
    padded = np.zeros(shape + array.shape[len(shape) :], array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded


def blocks(size: int, block: int) -> list[slice]:
    """Consecutive slices of at most `block` items that cover `size` items."""
    return [slice(start, min(start + block, size)) for start in range(0, size, block)]


def root_mean_square(values: ArrayLike, axis: int | None = None) -> Any:
    """Over one axis or all, without overflow."""
    sizes = np.abs(values) if axis is not None else np.abs(np.ravel(values))
    return np.hypot.reduce(sizes, axis=axis or 0) / np.sqrt(sizes.shape[axis or 0])
