"""Averages of four factors of the activation over a Gaussian pair.

They give the covariance of a finite layer's kernel. With s = phi(z), each is a mean of s_a^p s_b^q
with p + q = 4, or of such a product with one factor at each input differentiated.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to
from widthwise.core.quadrature import normal_grid
from widthwise.gaussian.mehler import expansion, sum_series
from widthwise.networks.activations import Activation, LeakyReLU
from widthwise.networks.derivatives import stacked

_MAX_TERMS = 1024
_TOLERANCE = 1e-9
_TILE = 128


class Quartics(NamedTuple):
    """Means of products, named by their factors: a is s_a, and da is s'_a."""

    aaab: Floats
    aabb: Floats
    abbb: Floats
    aa_dadb: Floats | float = math.nan
    ab_dadb: Floats | float = math.nan
    bb_dadb: Floats | float = math.nan


@in_float64
def own_quartics(phi: Activation, variance: Floats) -> Quartics:
    """The averages where both inputs are the same one: <s^4> and <s^2 s'^2>."""
    if isinstance(phi, LeakyReLU):
        share = (1 + phi.slope**4) / 2
        fourth, mixed = 3 * share * variance**2, share * variance
    else:
        tiles = [
            _own_tile(phi, pad_to(variance[rows], _TILE)) for rows in blocks(len(variance), _TILE)
        ]
        fourth, mixed = np.hstack(tiles)[:, : len(variance)]
    return Quartics(fourth, fourth, fourth, mixed, mixed, mixed)


@in_float64
def pair_quartics(
    phi: Activation, var_a: Floats, cov: Floats, var_b: Floats, slopes: bool = True
) -> Quartics:
    """The averages for variances (P,) and (Q,) and covariances (P, Q).

    Without `slopes`, those that hold s', which are the slower, may be left out.
    """
    std_a, std_b = np.sqrt(var_a)[:, None], np.sqrt(var_b)
    scale = np.where(std_a * std_b > 0, std_a * std_b, np.inf)
    cosine = np.clip(cov / scale, -1, 1)
    if isinstance(phi, LeakyReLU):
        return _piecewise_linear(phi.slope, std_a, cosine, std_b)
    sums = np.empty((6 if slopes else 3, *cov.shape))
    for rows, columns in itertools.product(*(blocks(size, _TILE) for size in cov.shape)):
        a, b, part = (
            pad_to(var_a[rows], _TILE),
            pad_to(var_b[columns], _TILE),
            cosine[rows, columns],
        )
        tile = _pair_tile(phi, a, pad_to(part, _TILE, _TILE), b, len(sums))
        sums[:, rows, columns] = np.asarray(tile)[:, : len(part), : part.shape[1]]
    return Quartics(*sums)


def _piecewise_linear(slope: float, std_a: Floats, cosine: Floats, std_b: Floats) -> Quartics:
    """Arc-cosine integrals over the quadrants where the signs agree, then where they differ."""
    sine = np.sqrt(1 - cosine**2)

    def quadrant(c: Floats) -> Floats:
        arc = np.arccos(-c)
        odd, even = 3 * arc * c + sine * (2 + c**2), 3 * sine * c + arc * (1 + 2 * c**2)
        return np.array([odd, even, arc + sine * c, sine + arc * c]) / (2 * np.pi)

    cross = np.array([-slope - slope**3, 2 * slope**2, slope + slope**3, -2 * slope**2])
    agree, differ = (1 + slope**4) * quadrant(cosine), cross[:, None, None] * quadrant(-cosine)
    odd, even, odd_slope, even_slope = agree + differ
    aa, ab, bb = std_a**2, std_a * std_b, std_b**2
    return Quartics(
        aa * ab * odd, ab**2 * even, ab * bb * odd, aa * odd_slope, ab * even_slope, bb * odd_slope
    )


def _on_grid(phi: Activation, variance: Array) -> Array:
    """s and s' at each row's quadrature nodes."""
    return stacked(phi, jnp.sqrt(variance)[..., None] * normal_grid(_MAX_TERMS)[0], 2)


@functools.partial(jax.jit, static_argnums=0)
def _own_tile(phi: Activation, variance: Array) -> Array:
    value, slope = _on_grid(phi, variance)
    return jnp.stack([value**4, (value * slope) ** 2]) @ normal_grid(_MAX_TERMS)[1]


@functools.partial(jax.jit, static_argnums=(0, 4))
def _pair_tile(phi: Activation, var_a: Array, cosine: Array, var_b: Array, count: int) -> Array:
    """Mehler's series of each product. Cut short, it still serves a 1/width correction."""
    nodes, weights = map(jnp.asarray, normal_grid(_MAX_TERMS))

    def factors(variance: Array) -> Array:
        s, ds = _on_grid(phi, variance)
        return jnp.stack([s**3, s**2, s, s**2 * ds, s * ds, ds][:count])

    def series(pair: tuple[Array, Array]) -> Array:
        a, b = (expansion(values, nodes, weights) for values in pair)
        return sum_series(a, b, jnp.ones_like(cosine), cosine, _TOLERANCE, _MAX_TERMS)[0]

    partners = factors(var_b[None])[jnp.array([2, 1, 0, 5, 4, 3][:count])]
    return jax.lax.map(series, (factors(var_a[:, None]), partners))
