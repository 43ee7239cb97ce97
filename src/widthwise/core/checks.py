"""Turn what users pass into checked values, or say what is wrong with it."""

import math
import numbers
from collections.abc import Collection
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.errors import InvalidInput


def as_inputs(x: ArrayLike, name: str = "x", features: int | None = None) -> Floats:
    """A private float64 copy of `x`, shaped (rows, features)."""
    array = as_rows(x, name, None if features is None else (features,))
    if array.ndim != 2:
        raise InvalidInput(f"{name} must have the shape (rows, features), not {array.shape}.")
    return array


def as_rows(x: ArrayLike, name: str = "x", shape: tuple[int, ...] | None = None) -> Floats:
    """A private float64 copy of `x`, whose rows are vectors, sequences or images of `shape`."""
    array = _as_finite(x, name)
    if array.ndim not in (2, 3, 4):
        raise InvalidInput(
            f"{name} must have the shape (rows, features), (rows, length, channels) or "
            f"(rows, height, width, channels), not {array.shape}; "
            "use .reshape(-1, 1) for one feature, or .reshape(1, -1) for one row."
        )
    return _of_shape(array, name, shape)


def as_any_rows(x: ArrayLike, name: str = "x", shape: tuple[int, ...] | None = None) -> Floats:
    """`as_rows` for a user's own model, whose rows may have any number of axes."""
    array = _as_finite(x, name)
    return _of_shape(array, name, shape) if array.ndim > 4 else as_rows(array, name, shape)


def _of_shape(array: Floats, name: str, shape: tuple[int, ...] | None) -> Floats:
    if array.size == 0:
        raise InvalidInput(f"{name} has no features.")
    if shape is not None and array.shape[1:] != shape:
        if array.ndim == 2 and len(shape) == 1:
            raise InvalidInput(f"{name} has {array.shape[1]} features, but x has {shape[0]}.")
        raise InvalidInput(f"{name} has rows of the shape {array.shape[1:]}, but x has {shape}.")
    return array


def as_targets(y: ArrayLike, rows: int, name: str = "y") -> Floats:
    """A private float64 copy of `y`, shaped (rows,) or (rows, outputs) as it came."""
    array = _as_finite(y, name)
    if array.ndim not in (1, 2) or array.size == 0:
        raise InvalidInput(
            f"{name} must have the shape (rows,) or (rows, outputs), not {array.shape}."
        )
    if len(array) != rows:
        raise InvalidInput(f"{name} has {len(array)} rows, but the inputs have {rows}.")
    return array


def as_number(
    value: Any,
    name: str,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    infinite: bool = False,
) -> float:
    """A real number within its bounds; `infinite` also admits positive infinity."""
    if isinstance(value, bool) or np.ndim(value) or np.asarray(value).dtype.kind not in "iuf":
        raise InvalidInput(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (math.isfinite(number) or (infinite and number == math.inf)):
        raise InvalidInput(f"{name} must be finite, not {number}.")
    if number < at_least:
        raise InvalidInput(f"{name} must be at least {at_least:g}, not {number:g}.")
    if number <= above:
        raise InvalidInput(f"{name} must be above {above:g}, not {number:g}.")
    return number


def as_count(value: Any, name: str, *, at_least: int = 1) -> int:
    """A whole number of at least `at_least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < at_least:
        raise InvalidInput(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """One of the named `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"Unknown {name} {value!r}; choose from {', '.join(choices)}.")
    return value


def _as_finite(values: ArrayLike, name: str) -> Floats:
    try:
        if hasattr(values, "requires_grad"):  # a PyTorch tensor, on any device
            values = cast(Any, values)
            values = (values if values.is_complex() else values.cpu().double()).numpy(force=True)
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        if np.ma.is_masked(values):
            raise TypeError("some values are masked")
        # Always a copy: the caller may change theirs, or have it captured by a float32 `jit`.
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{name} must be a dense array of real numbers: {error}") from error
    if array.ndim and len(array) == 0:
        raise InvalidInput(f"{name} has no rows.")
    if not (finite := np.isfinite(array)).all():
        position = [int(i) for i in np.unravel_index(np.argmin(finite), array.shape)]
        kind = "NaN" if np.isnan(array[tuple(position)]) else "infinite"
        raise InvalidInput(f"{name}{position} is {kind}; every value must be finite.")
    return array
