"""Pair averages by quadrature in two dimensions, on panels that end where the activation breaks.

It holds at any correlation and variance, but takes thousands of points for each entry. With C and S
the cosine and sine of half the angle between the rows, and w and v independent standard normals,

    z_a = std_a (C w + S v)        z_b = std_b (C w - S v).

The mean over w is split where either z meets a break. What is left is smooth in v, however small S
is, except where a break of z_a passes one of z_b; so the mean over v is split there.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.quadrature import PANEL_REACH, legendre_rule, normal_panel
from widthwise.gaussian.pair import Order, Pair, snap_to_floor
from widthwise.networks.activations import Activation, kinks
from widthwise.networks.derivatives import derivative, derivatives_at

_BATCH = 32  # entries at a time, whose points stay in cache
_MOST_BREAKS = 24  # on each side; the slowest tail in jax.nn, soft_sign's, takes 10 to 1e6
_LENGTHS = np.geomspace(1e-4, 1e8, 121)[:, None]
_TRIAL_POINTS = 12  # fewer than a panel has, since the normal density needs some too


def direct_averages(
    phi: Activation, orders: tuple[Order, ...], pair: Pair, wanted: Array, others: Array
) -> Array:
    """`others`, which is (orders, *entries), with the `wanted` entries computed here."""
    flat = Pair(*(jnp.broadcast_to(part, wanted.shape).ravel() for part in pair))
    batch = min(_BATCH, wanted.size)
    passed = jnp.cumsum(wanted.ravel())

    def fill(step: Array, totals: Array) -> Array:
        ranks = jnp.minimum(step * batch + jnp.arange(1, batch + 1), passed[-1])
        entries = jnp.searchsorted(passed, ranks)
        found = _averages(phi, orders, Pair(*(part[entries] for part in flat)))
        return totals.at[:, entries].set(found)

    steps = -(-passed[-1] // batch)
    return jax.lax.fori_loop(0, steps, fill, others.reshape(len(orders), -1)).reshape(others.shape)


def in_deviations(places: Floats, std: Array) -> Array:
    """Places along a new last axis, in units of `std`; out of reach where that is 0."""
    return jnp.asarray(places, std.dtype) / jnp.maximum(std, 1e-15)[..., None]


@functools.lru_cache(maxsize=256)
@in_float64
def breaks(phi: Activation) -> Floats:
    """The origin, the kinks, and enough other places that phi is simple between any two."""
    found = {0.0}
    for side in (-1, 1):
        stops, edge = sorted(side * kink.place for kink in kinks(phi)), 0.0
        for _ in range(_MOST_BREAKS):
            limit = next((stop for stop in stops if stop > edge), np.inf)
            if (edge := _farthest_simple(phi, side, edge, limit)) == np.inf:
                break
            found.add(side * edge)
    return np.array(sorted(found))


@np.errstate(all="ignore")
def _farthest_simple(phi: Activation, side: int, start: float, limit: float) -> float:
    """How far towards `limit` a few points integrate the slope and its square as many do."""
    stops = np.minimum(start + _LENGTHS, limit)

    def integrals(points: int, lower: float, upper: Floats | float) -> Floats:
        nodes, weights = legendre_rule(points, lower, upper)
        slope = derivatives_at(phi, side * nodes, 2)[1]
        return np.vecdot([slope, slope**2], weights)

    few, many = (integrals(points, start, stops) for points in (_TRIAL_POINTS, 2 * _TRIAL_POINTS))
    energy = many[1] + integrals(2 * _TRIAL_POINTS, -start, start)[1]
    sizes = np.array([np.sqrt(energy * np.minimum(stops[:, 0], 1)), energy])
    failed = np.flatnonzero((np.abs(few - many) > 1e-9 * sizes).any(axis=0))
    return float(stops[max(failed[0] - 1, 0), 0]) if len(failed) else limit


def _averages(phi: Activation, orders: tuple[Order, ...], pair: Pair) -> Array:
    """(orders, entries), for a pair of three vectors. Entries stay last, where they vectorise."""
    correlation = pair.correlation()
    squared_sine = snap_to_floor(1 - jnp.abs(correlation), 0.0) / 2
    sine, cosine = jnp.sqrt(squared_sine), jnp.sqrt(1 - squared_sine)
    side = jnp.where(correlation < 0, -1, 1)  # mirroring z_b keeps the angle acute
    std_a, std_b = jnp.sqrt(pair.var_a), jnp.sqrt(pair.var_b)
    cuts_a, cuts_b = (in_deviations(breaks(phi), std).T for std in (std_a, std_b))
    std_b, cuts_b = side * std_b, side * cuts_b

    def over_w(v: Array) -> list[Array]:
        def products(w: Array) -> list[Array]:
            z_a, z_b = std_a * (cosine * w + sine * v), std_b * (cosine * w - sine * v)
            return [derivative(phi, i)(z_a) * derivative(phi, j)(z_b) for i, j in orders]

        cuts = jnp.concatenate([cuts_a[:, None] - sine * v, cuts_b[:, None] + sine * v])
        return _means(products, cuts / cosine, len(orders))

    sharp = np.isin(breaks(phi), [0.0, *(kink.place for kink in kinks(phi))])
    gaps = (cuts_a[:, None] - cuts_b[None])[sharp[:, None] | sharp]
    return jnp.stack(_means(over_w, gaps / jnp.maximum(2 * sine, 1e-15), len(orders)))


def _means(functions: Callable[[Array], list[Array]], cuts: Array, count: int) -> list[Array]:
    """The normal means of `count` functions, split at the `cuts` along the first axis.

    It goes one panel at a time, so the cuts that are out of reach, as most are, cost nothing.
    """

    def add_panel(carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        start, totals = carry
        limit = jnp.where(start < 0, 0.0, PANEL_REACH)
        stop = jnp.where((cuts > start) & (cuts < limit), cuts, limit).min(axis=0)
        nodes, weights = normal_panel(start, stop)
        parts = zip(totals, functions(nodes), strict=True)
        return stop, [total + jnp.sum(weights * values, axis=0) for total, values in parts]

    carry = jnp.full_like(cuts[0], -PANEL_REACH), [jnp.zeros_like(cuts[0])] * count
    return jax.lax.while_loop(lambda carry: (carry[0] < PANEL_REACH).any(), add_panel, carry)[1]
