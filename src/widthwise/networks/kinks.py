"""Where a function or one of its derivatives jumps, found from its values alone."""

import functools
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, in_float64
from widthwise.networks.derivatives import Elementwise, derivatives_at

# The theories read five derivatives, which autodiff gets right if the first four are continuous.
_ORDERS = 5
# Cells of 0.02 near the origin, out to 1,500. The offset keeps every probe off a round number,
# where autodiff would give neither side's derivative.
_EDGES = np.sinh(np.linspace(-8, 8, 820) + np.pi / 1000)
_BISECTIONS = 36  # down to 3e-13 near the origin
_SMALLEST_JUMP = 1e-6  # relative; above the rounding of a function that works in float32


class Kink(NamedTuple):
    """A place, and the lowest derivative that jumps there: 1 for ReLU, 2 for ELU."""

    place: float
    order: int


@functools.lru_cache(maxsize=256)
@in_float64
@np.errstate(all="ignore")  # an overflow far from the origin is no kink
def find_kinks(phi: Elementwise) -> tuple[Kink, ...]:
    """The kinks, nearest to the origin first. Each cell is bisected towards its largest jump."""
    orders = np.arange(_ORDERS)

    def probe(z: Floats) -> Floats:
        """For z as (orders, cells): z, that derivative there, and the next."""
        values = derivatives_at(phi, z, _ORDERS + 1)
        return np.array([z, values[orders, orders], values[orders + 1, orders]])

    def jump(left: Floats, right: Floats) -> Floats:
        """The change that the next derivative does not explain."""
        return np.abs(right[1] - left[1] - (right[0] - left[0]) * (right[2] + left[2]) / 2)

    left, right = (probe(np.tile(ends, (_ORDERS, 1))) for ends in (_EDGES[:-1], _EDGES[1:]))
    central = np.nanmax(np.abs(left[1][:, np.abs(_EDGES[:-1]) < 4]), axis=1)
    scale = np.maximum.accumulate(central)[:, None] + np.abs(left[1]) + np.abs(right[1])
    for _ in range(_BISECTIONS):
        middle = probe((left[0] + right[0]) / 2)
        in_left = jump(left, middle) > jump(middle, right)
        left, right = np.where(in_left, left, middle), np.where(in_left, middle, right)
    found: dict[int, Kink] = {}
    for order, cell in np.argwhere(jump(left, right) > _SMALLEST_JUMP * scale):
        found.setdefault(cell, Kink(round(float(left[0, order, cell]), 11) + 0.0, int(order)))
    return tuple(sorted(found.values(), key=lambda kink: abs(kink.place)))
