"""[ij] = <phi^(i)(z_a) phi^(j)(z_b)> for any activation, as a differentiable JAX function."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.gaussian.blurred import as_blurred
from widthwise.gaussian.closed_forms import blurred_averages, cubic_average, sine_average
from widthwise.gaussian.mixture import mixture_averages
from widthwise.gaussian.numerical import has_higher_averages, kinked_tangents, numerical_averages
from widthwise.gaussian.pair import Order, Pair
from widthwise.networks.activations import (
    LINEAR,
    Activation,
    Cubic,
    LeakyReLU,
    Named,
    has_closed_form,
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def averages(phi: Activation, orders: tuple[Order, ...], pair: Pair) -> list[Array]:
    """One array, shaped as `pair.cov`, for each order."""
    if phi == LINEAR or isinstance(phi, Cubic):
        coefficient = phi.coefficient if isinstance(phi, Cubic) else 0.0
        return [cubic_average(coefficient, order, pair) for order in orders]
    if phi == Named("sin"):
        return [sine_average(order, pair) for order in orders]
    form = as_blurred(phi)
    if form is None:
        return numerical_averages(phi, orders, pair)
    # Vectors are diagonals: few entries, and the series' worst case.
    by_series = len(form.weights) > 1 and pair.cov.ndim > 1
    curved = (mixture_averages if by_series else blurred_averages)(form, orders, pair)
    cov = pair.cov
    if isinstance(phi, LeakyReLU):  # as the corner has it, so that compiled code keeps only that
        cov = pair.snapped_correlation() * (jnp.sqrt(pair.var_a) * jnp.sqrt(pair.var_b))
    # Parity keeps the straight part uncorrelated with the curved one.
    line = form.linear**2 * cov if form.linear else form.constant**2
    straight = {(0, 0): line, (1, 1): form.linear**2}
    return [part + straight.get(order, 0.0) for order, part in zip(orders, curved, strict=True)]


def takes_series(phi: Activation) -> bool:
    """Whether its averages do much work for each variance, which many pairs should then share."""
    form = as_blurred(phi)
    return not has_closed_form(phi) or (form is not None and len(form.weights) > 1)


@averages.defjvp
def _price(
    phi: Activation, orders: tuple[Order, ...], primals: tuple[Pair], tangents: tuple[Pair]
) -> tuple[list[Array], list[Array]]:
    """Price's theorem: d[ij] = [i+1 j+1] d cov + [i+2 j] d var_a / 2 + [i j+2] d var_b / 2.

    Unlike the derivatives of the formulas' own steps, it stays finite at equal and at zero rows.
    """
    (pair,), (change,) = primals, tangents
    if not has_higher_averages(phi):
        return averages(phi, orders, pair), kinked_tangents(phi, orders, pair, change)
    raised = {(i + k, j + 2 - k) for i, j in orders for k in range(3)}
    needed = tuple(sorted(raised.union(orders)))
    table = dict(zip(needed, averages(phi, needed, pair), strict=True))
    return [table[order] for order in orders], [
        table[i + 1, j + 1] * change.cov
        + table[i + 2, j] / 2 * change.var_a
        + table[i, j + 2] / 2 * change.var_b
        for i, j in orders
    ]
