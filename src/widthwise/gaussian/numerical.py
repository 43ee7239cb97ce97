"""Averages of a user's own function, by Mehler's series with coefficients from quadrature.

An entry that cannot be had to full accuracy is NaN, which the caller turns into an error.
"""

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.core.quadrature import normal_grid
from widthwise.gaussian.mehler import CHUNK, Expansion, sum_series
from widthwise.gaussian.pair import Order, Pair
from widthwise.networks.activations import Elementwise, derivative

_MAX_TERMS = 4096
_GRID_POINTS = 641  # enough for the products of Hermite polynomials up to that degree


def numerical_averages(phi: Elementwise, orders: tuple[Order, ...], pair: Pair) -> list[Array]:
    """The averages [ij] of any smooth function."""
    dtype = pair.cov.dtype
    nodes, weights = (jnp.asarray(part, dtype) for part in normal_grid(_GRID_POINTS))
    tolerance = max(2e-11, 200 * float(jnp.finfo(dtype).eps))
    highest = max(1, *map(max, orders))
    correlation = jnp.clip(pair.correlation(), -1, 1)

    def sampled(variance: Array) -> Array:
        z = jnp.sqrt(variance)[..., None] * nodes
        values = jnp.stack([derivative(phi, order)(z) for order in range(highest + 1)])
        resolved = _obeys_stein(values[0], values[1], variance, nodes, weights, 50 * tolerance)
        return jnp.where(resolved[..., None], values, jnp.nan)

    values_a, values_b = sampled(pair.var_a), sampled(pair.var_b)

    def series(order: Array) -> Array:
        a = expansion(values_a[order[0]], nodes, weights)
        b = expansion(values_b[order[1]], nodes, weights)
        ones = jnp.ones_like(correlation)
        total, unfinished = sum_series(a, b, ones, correlation, tolerance, _MAX_TERMS)
        return jnp.where(unfinished, jnp.nan, total)

    return list(jax.lax.map(series, jnp.array(orders)))


def expansion(values: Array, nodes: Array, weights: Array) -> Expansion:
    """Coefficients of the function with these values at the nodes; Parseval gives the tail."""
    energy = values**2 @ weights

    def next_hermite(last_two: tuple[Array, Array], n: Array) -> tuple[tuple, Array]:
        previous, current = last_two
        return (current, (nodes * current - jnp.sqrt(n) * previous) / jnp.sqrt(n + 1)), current

    def advance(chunk: Array, state: tuple) -> tuple[tuple, Array, Array]:
        last_two, remaining = state
        degrees = (CHUNK * chunk + jnp.arange(CHUNK)).astype(nodes.dtype)
        last_two, weighted_hermite = jax.lax.scan(next_hermite, last_two, degrees)
        coefficients = jnp.tensordot(weighted_hermite, values, (1, -1))
        remaining -= (coefficients**2).sum(axis=0)
        tail = jnp.sqrt(jnp.abs(remaining) / jnp.where(energy > 0, energy, 1.0))
        return (last_two, remaining), coefficients, tail

    return Expansion(((jnp.zeros_like(weights), weights), energy), advance)


def _obeys_stein(
    value: Array, slope: Array, variance: Array, nodes: Array, weights: Array, tolerance: float
) -> Array:
    """Whether integration by parts holds on the grid, where a fast wave can pass for a slow one."""
    slope = jnp.sqrt(variance)[..., None] * slope
    odd = (value * nodes - slope) @ weights
    even = (value * (nodes**2 - 1) - slope * nodes) @ weights
    return jnp.hypot(odd, even) <= tolerance * jnp.sqrt((value**2 + slope**2) @ weights)
