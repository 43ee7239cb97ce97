"""Pairs of jointly Gaussian preactivations, and the angle between them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Order = tuple[int, int]
"""(i, j) stands for the average [ij] = <phi^(i)(z_a) phi^(j)(z_b)>; i + j is even."""


class Pair(NamedTuple):
    """Covariances of (z_a, z_b): three vectors, or a column, a matrix and a row."""

    var_a: Array
    cov: Array
    var_b: Array

    def correlation(self) -> Array:
        """The correlation, taken as 0 where a variance is 0."""
        return self.cov * (inverse_root(self.var_a) * inverse_root(self.var_b))


def inverse_root(value: Array) -> Array:
    """1 / sqrt(value), and 0 at 0."""
    return jnp.where(value > 0, 1 / jnp.sqrt(value), 0.0)


def snap_to_floor(value: Array, floor: Array | float, scale: Array | float = 1.0) -> Array:
    """`floor` where `value`, a difference of numbers near `scale`, is within rounding of it.

    Parallel rows sit exactly on the floor, where a square root would turn 1e-16 into 1e-8.
    """
    return jnp.where(value < floor + 8 * jnp.finfo(value.dtype).eps * scale, floor, value)


def arcsin(sine: Array, cosine: Array) -> Array:
    """The angle with this sine and this non-negative cosine, to a relative 2e-15.

    XLA's own float64 arcsin is a scalar call; a polynomial fuses and vectorises. The angle over
    its sine is analytic in the cosine, so one polynomial serves the whole range.
    """
    centred = 2 * cosine - 1
    square = centred * centred
    # Two short chains of multiplications keep the processor fuller than one long one.
    even, odd = (_horner(_ANGLE_OVER_SINE[parity::2], square) for parity in (0, 1))
    return sine * (even + centred * odd)


def _horner(coefficients: list[float], x: jax.Array) -> Array:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _fit_angle_over_sine(degree: int) -> list[float]:
    nodes = np.polynomial.chebyshev.chebpts1(4 * degree)
    ratio = 1 / np.sinc(np.arccos((nodes + 1) / 2) / np.pi)
    fit = np.polynomial.chebyshev.chebfit(nodes, ratio, degree)
    return np.polynomial.chebyshev.cheb2poly(fit).tolist()


_ANGLE_OVER_SINE = _fit_angle_over_sine(18)
