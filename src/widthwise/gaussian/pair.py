"""Pairs of jointly Gaussian preactivations, and the angle between them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

Order = tuple[int, int]
"""(i, j) stands for the average [ij] = <phi^(i)(z_a) phi^(j)(z_b)>; i + j is even."""


class Pair(NamedTuple):
    """Covariances of (z_a, z_b): three vectors, or arrays that broadcast to `cov`."""

    var_a: Any
    cov: Any
    var_b: Any

    def correlation(self) -> Array:
        """The correlation, taken as 0 where a variance is 0."""
        return self.cov * (inverse_root(self.var_a) * inverse_root(self.var_b))

    def snapped_correlation(self) -> Array:
        """Exactly 1 or -1 within rounding, which depth would grow until parallel rows parted."""
        correlation = self.correlation()
        parallel = jnp.abs(correlation) > 1 - 4 * jnp.finfo(correlation.dtype).eps
        return jnp.where(parallel, jnp.where(correlation < 0, -1.0, 1.0), correlation)


def inverse_root(value: Array) -> Array:
    """1 / sqrt(value), and 0 at 0, where its gradient is 0 too."""
    positive = jnp.where(value > 0, value, 1.0)
    # XLA would turn the plain formula into its rsqrt, which takes three times as long.
    return jnp.where(value > 0, jnp.sqrt(positive) / positive, 0.0)


def snap_to_floor(value: Array, floor: Array | float, scale: Array | float = 1.0) -> Array:
    """`floor` where `value`, a difference of numbers near `scale`, is within rounding of it.

    Parallel rows sit exactly on the floor, where a square root would turn 1e-16 into 1e-8.
    """
    return jnp.where(value < floor + 8 * jnp.finfo(value.dtype).eps * scale, floor, value)


def arcsin(sine: Array, cosine: Array) -> Array:
    """The angle with this sine and this non-negative cosine, to a relative 5e-15.

    XLA's own float64 arcsin is a scalar call; a ratio of polynomials vectorises. The angle over its
    sine is analytic in the cosine, so one ratio serves the whole range.
    """
    return sine * _horner(_NUMERATOR, cosine) / _horner(_DENOMINATOR, cosine)


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


# A least-squares fit of arccos(c) / sqrt(1 - c^2) on [0, 1], exact at 0; highest power first.
_NUMERATOR = (
    0.00015777561760198184,
    0.03538481296871856,
    0.48988647042489636,
    2.0102744564579504,
    3.088169691205244,
    1.5707963267948966,
)
_DENOMINATOR = (
    0.007588026400472718,
    0.1616172214965068,
    0.9862013922587634,
    2.4366532350992887,
    2.6026096582142495,
    1.0,
)
