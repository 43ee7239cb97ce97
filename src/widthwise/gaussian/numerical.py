"""Averages of any function, by Mehler's series with coefficients from quadrature.

The series is slow to converge between nearly parallel rows if the function has a kink or the rows
are long. Those entries of [00] and [11] are integrated directly. An entry that cannot be had to
full accuracy is NaN, which the caller turns into an error.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.errors import OutOfRange
from widthwise.core.quadrature import PANEL_REACH, normal_grid, normal_panels
from widthwise.gaussian.direct import breaks, direct_averages, in_deviations
from widthwise.gaussian.mehler import expansion, sum_series
from widthwise.gaussian.pair import Order, Pair
from widthwise.networks.activations import Activation, has_closed_form, is_smooth, kinks
from widthwise.networks.derivatives import stacked

_PLAIN = {(0, 0), (1, 1)}
# Rows that share their nodes share the Hermite polynomials there, and can afford more of them.
_SHARED_TERMS, _OWN_TERMS = 4096, 512
_TOWARDS_ZERO = np.outer([-1, 1], np.append(0, 3.0 ** -np.arange(2, 10))).ravel()


def numerical_averages(phi: Activation, orders: tuple[Order, ...], pair: Pair) -> list[Array]:
    """The averages [ij] of a smooth function; only [00] and [11] of one with kinks."""
    plain = _PLAIN.issuperset(orders)
    if not plain:
        require_higher_averages(phi)
    if plain and pair.cov.ndim == 1:  # diagonals: few entries, and the series' worst case
        totals = jnp.full((len(orders), *pair.cov.shape), jnp.nan, pair.cov.dtype)
    else:
        totals = _series(phi, orders, pair)
    if plain:
        missing = jnp.isnan(totals).any(axis=0)
        completed = functools.partial(_completed, phi, orders, pair, missing)
        totals = jax.lax.cond(missing.any(), completed, lambda same: same, totals)
    return list(totals)


def has_higher_averages(phi: Activation) -> bool:
    """Not with a kink, unless a closed form counts its delta functions, as for a leaky ReLU."""
    return has_closed_form(phi) or is_smooth(phi)


def require_higher_averages(phi: Activation) -> None:
    """Refuse an activation that has only [00] and [11]."""
    if not has_higher_averages(phi):
        raise OutOfRange(
            f"The activation has a kink at {kinks(phi)[0].place:g}, and the 1/width formulas need "
            'its higher derivatives: use a smooth one, ww.simulate or method="infinite".'
        )


def kinked_tangents(
    phi: Activation, orders: tuple[Order, ...], pair: Pair, change: Pair
) -> list[Array]:
    """The averages' changes, by differentiating the quadrature itself.

    Its panels move with the kinks, which brings in the delta functions that autodiff of phi lacks.
    Zero and parallel rows are first moved just off the singularities of its square roots.
    """
    eps = float(jnp.finfo(pair.cov.dtype).eps)
    margin = max(1e-12, 16 * eps)
    var_a, var_b = jnp.maximum(pair.var_a, eps), jnp.maximum(pair.var_b, eps)
    largest = (1 - margin) * jnp.sqrt(var_a) * jnp.sqrt(var_b)
    inside = Pair(var_a, jnp.clip(pair.cov, -largest, largest), var_b)

    def shifted(shifts: Array) -> list[Array]:
        return numerical_averages(phi, orders, Pair(*map(jnp.add, inside, shifts)))

    return [
        slopes[..., 0] * change.var_a + slopes[..., 1] * change.cov + slopes[..., 2] * change.var_b
        for slopes in jax.jacfwd(shifted)(jnp.zeros(3, pair.cov.dtype))
    ]


def _series(phi: Activation, orders: tuple[Order, ...], pair: Pair) -> Array:
    """(orders, *entries), with NaN where the series falls short."""
    tolerance = _tolerance(pair.cov)
    shared = not any(kink.place for kink in kinks(phi))
    terms = _SHARED_TERMS if shared else _OWN_TERMS
    correlation = jnp.clip(pair.correlation(), -1, 1)
    # One hopeless entry would hold all the others to the last term.
    hopeless = (jnp.abs(correlation) > tolerance ** (1 / terms)) & (not is_smooth(phi))
    correlation = jnp.where(hopeless, 0.0, correlation)

    def sampled(variance: Array) -> tuple[Array, Array, Array]:
        std = jnp.sqrt(variance)
        if is_smooth(phi):
            rule = normal_grid(terms)
        else:
            cuts = _TOWARDS_ZERO if shared else in_deviations(breaks(phi), std)
            # A panel then holds at most three waves of the last Hermite polynomial.
            rule = normal_panels(cuts, 2 * round(0.4 * terms**0.5), PANEL_REACH)
        nodes, weights = (jnp.asarray(part, std.dtype) for part in rule)
        values = stacked(phi, std[..., None] * nodes, 1 + max(1, *map(max, orders)))
        resolved = _obeys_stein(phi, std, values, nodes, weights)
        return jnp.where(resolved[..., None], values, jnp.nan), nodes, weights

    (values_a, *rule_a), (values_b, *rule_b) = sampled(pair.var_a), sampled(pair.var_b)

    def series(order: Array) -> Array:
        a, b = expansion(values_a[order[0]], *rule_a), expansion(values_b[order[1]], *rule_b)
        ones = jnp.ones_like(correlation)
        total, unfinished = sum_series(a, b, ones, correlation, tolerance, terms)
        return jnp.where(unfinished | hopeless, jnp.nan, total)

    return jax.lax.map(series, jnp.array(orders))


def _completed(
    phi: Activation, orders: tuple[Order, ...], pair: Pair, missing: Array, totals: Array
) -> Array:
    """`totals`, with its `missing` entries integrated directly if that resolves both rows."""

    def resolved(variance: Array) -> Array:
        std = jnp.sqrt(variance)
        rule = normal_panels(in_deviations(breaks(phi), std), 2, PANEL_REACH)
        return _obeys_stein(phi, std, stacked(phi, std[..., None] * rule[0], 2), *rule)

    wanted = missing & resolved(pair.var_a) & resolved(pair.var_b)
    return direct_averages(phi, orders, pair, wanted, totals)


def _tolerance(like: Array) -> float:
    return max(2e-11, 200 * float(jnp.finfo(like.dtype).eps))


def _obeys_stein(phi: Activation, std: Array, values: Array, nodes: Array, weights: Array) -> Array:
    """Whether integration by parts holds on the nodes: not past a jump, or for too fast a wave."""
    value, slope = values[0], std[..., None] * values[1]
    odd = jnp.vecdot(value * nodes - slope, weights)
    even = jnp.vecdot(value * (nodes**2 - 1) - slope * nodes, weights)
    # A row at which the function is all but 0 is held to a share of its usual size.
    floor = 1e-3 * jnp.minimum(std, 1) * jnp.abs(phi(jnp.arange(-4, 5, dtype=std.dtype))).max()
    size = floor + jnp.sqrt(jnp.vecdot(value**2 + slope**2, weights))
    return jnp.hypot(odd, even) <= 50 * _tolerance(std) * size
