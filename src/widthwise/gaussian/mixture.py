"""Averages of tanh, sigmoid, swish and softplus, which mix many blurred corners.

The closed form takes every pair of components, so Mehler's series goes first. It fails only between
rows that both have a large variance and are closely correlated; then the closed form steps in.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from widthwise.core.arrays import Floats
from widthwise.gaussian.blurred import Blurred
from widthwise.gaussian.closed_forms import blurred_averages
from widthwise.gaussian.mehler import CHUNK, Expansion, sum_series
from widthwise.gaussian.pair import Order, Pair, inverse_root

_MAX_TERMS = 512


def mixture_averages(form: Blurred, orders: tuple[Order, ...], pair: Pair) -> list[Array]:
    """The averages of a form's sum of shapes, without its constant and linear parts."""
    correlation = pair.correlation()
    corner_orders = np.array(orders) + form.derivatives
    tables = [[_corner_coefficients(int(k)) for k in order] for order in corner_orders]
    # Rounding-level agreement with the closed form keeps a kernel that mixes both semi-definite.
    tolerance = 64 * float(jnp.finfo(correlation.dtype).eps)

    def series(arguments: tuple[Array, Array]) -> tuple[Array, Array]:
        (i, j), (table_a, table_b) = arguments
        a, b = _expansion(form, i, table_a, pair.var_a), _expansion(form, j, table_b, pair.var_b)
        first = jnp.where(i % 2, correlation, 1.0)
        total, unfinished = sum_series(a, b, first, correlation**2, tolerance, _MAX_TERMS)
        return total, unfinished.any()

    arguments = jnp.asarray(corner_orders), jnp.asarray(np.array(tables), correlation.dtype)
    totals, failed = jax.lax.map(series, arguments)
    return jax.lax.cond(
        failed.any(), lambda: blurred_averages(form, orders, pair), lambda: list(totals)
    )


def _expansion(form: Blurred, order: Array, table: Array, variance: Array) -> Expansion:
    """The coefficients of the corner's derivative of this order, mixed and blurred.

    Only degrees n of the order's parity occur. With kept = variance / (variance + blur), blurring
    multiplies one by (variance + blur)^((1 - order) / 2) kept^(n / 2), and gating by
    kept + (n + order) (1 - kept).
    """
    weights, blurs = (jnp.asarray(part, variance.dtype) for part in (form.weights, form.blurs))
    weights, blurs = weights[:, None], blurs[:, None]  # rows innermost, where they vectorise
    total = variance.ravel() + blurs
    kept = variance.ravel() / total
    parity = order % 2
    leading = (
        weights
        * total
        * inverse_root(total) ** (order + 1)
        * jnp.where(parity, jnp.sqrt(kept), 1.0)
    )
    powers = jnp.stack([kept**m for m in range(CHUNK)])
    slowest_decay = blurs.min() / (variance + blurs.min())

    def advance(chunk: Array, state: tuple[Array, Array]) -> tuple[tuple, Array, Array]:
        scales, largest = state
        terms = powers * scales
        if form.shape == "gate":
            degrees = parity + 2 * (CHUNK * chunk + jnp.arange(CHUNK))
            terms *= kept + (degrees + order)[:, None, None] * (blurs / total)
        corner = jax.lax.dynamic_slice_in_dim(table, CHUNK * chunk, CHUNK)
        mixed = functools.reduce(jnp.add, jnp.unstack(terms, axis=1))
        coefficients = (mixed * corner[:, None]).reshape(CHUNK, *variance.shape)
        largest = jnp.maximum(largest, jnp.abs(coefficients).max(axis=0))
        tail = jnp.abs(coefficients[-1]) / (largest * jnp.sqrt(slowest_decay))
        return (scales * kept**CHUNK, largest), coefficients, tail

    return Expansion((leading, jnp.full_like(variance, jnp.finfo(variance.dtype).tiny)), advance)


@functools.cache
def _corner_coefficients(order: int) -> Floats:
    """The non-zero Hermite coefficients of the `order`-th derivative of |u| / 2.

    That of degree n is the mean of derivative n + order over sqrt(n!). The mean of derivative 2k
    is (-1)^(k-1) (2k - 3)!! / sqrt(2 pi), which is (-2)^(k-1) Gamma(k - 1/2) / (pi sqrt(2)).
    """
    degrees = order % 2 + 2 * np.arange(_MAX_TERMS)
    k = (degrees + order) // 2
    sizes = np.exp((k - 1) * math.log(2) + gammaln(k - 0.5) - gammaln(degrees + 1) / 2)
    return (-1.0) ** np.maximum(k - 1, 0) * sizes / (math.pi * math.sqrt(2))
