"""Entropy, mutual information and the optimal aspect ratio of a network at initialisation.

All follow from one number, the vertex ratio v = V / G^2 of a single input: the relative variance,
from network to network, of the output's variance G. Like our couplings it includes the 1/width.
"""

import functools
import math
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.quadrature import normal_panels
from widthwise.networks.activations import Activation, Elementwise, kinks
from widthwise.networks.criticality import critical_point
from widthwise.networks.mlp import MLP, as_mlp

_DEGREE = 48
_DEEP = 8192
_NEAR_ORIGIN = 0.02


def entropy(
    neurons: int, vertex: Annotated[ArrayLike, "*any"], variance: float = 1.0
) -> Annotated[Floats, "*any"]:
    """The entropy, in nats, of outputs of that `variance`, to third order in the vertex ratio."""
    m, v = as_count(neurons, "neurons"), _as_ratios(vertex)
    gaussian = m / 2 * math.log(2 * math.pi * math.e * as_number(variance, "variance", above=0))
    return gaussian - (m**2 + 2 * m) * v**2 / 16 + (m**3 + 10 * m**2 + 16 * m) * v**3 / 48


def mutual_information(
    neurons: int, others: int, vertex: Annotated[ArrayLike, "*any"]
) -> Annotated[Floats, "*any"]:
    """The information, in nats, that two groups of outputs share, to third order likewise."""
    m1, m2, v = as_count(neurons, "neurons"), as_count(others, "others"), _as_ratios(vertex)
    return m1 * m2 * (v**2 / 8 - (20 + 3 * (m1 + m2)) * v**3 / 48)


@in_float64
def vertex_ratios(net: MLP, mean_square: float = 1.0) -> Annotated[Floats, "depth"]:
    """The vertex ratio of `net` cut off after each hidden layer; the last is its own.

    `mean_square` is that of the input's features. Residual connections are allowed.
    """
    net, size = as_mlp(net), as_number(mean_square, "mean_square", at_least=0)
    shares = 1 / np.array(net.widths or [math.inf] * net.depth)
    return _ratios(net, net.bias_variance + net.weight_variance * size, shares)


@in_float64
def vertex_growth(activation: str | Elementwise, residual: float = 0.0) -> float:
    """Roberts and Yaida's nu: a deep critical network's vertex ratio over its depth / width.

    It is 2/3 for tanh and 5 for ReLU. It is the slope of the recursion at the critical variance.

    Raises:
        OutOfRange: The activation has no critical point that a deep network stays at.
    """
    point = critical_point(activation, residual)
    if point is None:
        raise OutOfRange(
            "nu needs a critical point, and there is none for this activation and residual: "
            "use vertex_ratios for a given network."
        )
    net = MLP(
        1,
        activation=activation,
        weight_variance=point.weight_variance,
        bias_variance=point.bias_variance,
        residual=residual,
    )
    # A positive fixed point is only half stable, so rounding would carry a long run away from it.
    depth = min(round(32 / (1 - residual**2)), _DEEP) if point.fixed_point else _DEEP
    ratios = _ratios(net, point.fixed_point or _NEAR_ORIGIN, np.ones(depth))
    return float(ratios[-1] - ratios[-2])


def optimal_aspect_ratio(
    activation: str | Elementwise, outputs: int, residual: float = 0.0
) -> float:
    """The depth / width at which `mutual_information` between the outputs peaks.

    That is 4 / ((20 + 3 outputs) nu). The peak belongs to a truncated series, so take it as the
    scale where fluctuations start to dominate, not as a rule.
    """
    return 4 / ((20 + 3 * as_count(outputs, "outputs")) * vertex_growth(activation, residual))


def _as_ratios(vertex: ArrayLike) -> Floats:
    ratios = np.asarray(vertex)
    if ratios.dtype.kind not in "iuf" or not (np.isfinite(ratios) & (ratios >= 0)).all():
        raise InvalidInput("vertex is a ratio of variances: it must be finite and at least 0.")
    return ratios.astype(np.float64)


def _ratios(net: MLP, variance: float, shares: Floats) -> Floats:
    if any(kink.place for kink in kinks(net.phi)):  # the fixed panels end at 0 alone
        raise OutOfRange(
            "The vertex ratio is not computed for an activation with a kink away from 0: "
            "use a smooth one, or measure real networks with ww.simulate."
        )
    numbers = np.array([net.weight_variance, net.bias_variance, net.residual, variance])
    ratios = np.array(_recursion(net.phi, numbers, pad_to(shares, bucket(len(shares), 128))))
    if not np.isfinite(ratios := ratios[: len(shares)]).all():
        raise OutOfRange(
            f"The variance vanishes or overflows by layer {np.argmin(np.isfinite(ratios)) + 1}, so "
            "the vertex ratio has no value: use critical variances, and an input that is not zero."
        )
    return ratios


@functools.partial(jax.jit, static_argnums=0)
def _recursion(phi: Activation, numbers: Array, shares: Array) -> Array:
    """Carry K, the variance of its relative change d, and d's covariance with each He_k(z).

    A residual connection passes z on, so a neuron's later layers remember its part in d.
    """
    weight, bias, residual, first = numbers
    nodes, weights = normal_panels(np.zeros(0), 56)
    degrees = np.arange(1, _DEGREE + 1)
    norms = np.sqrt(np.cumprod(degrees, dtype=float))
    hermite = weights * (np.polynomial.hermite_e.hermevander(nodes, _DEGREE)[:, 1:] / norms).T

    def layer(state: tuple[Array, ...], share: Array) -> tuple[tuple[Array, ...], Array]:
        variance, spread, memory = state
        square = weight * phi(jnp.sqrt(variance) * nodes) ** 2
        mean = square @ weights

        def onward(skip: Array | float) -> tuple[Array, ...]:
            following = bias + mean + skip**2 * variance
            own = (square - mean) / following
            coefficients = hermite @ own
            slope = skip**2 * variance / following + coefficients[1] / math.sqrt(2)
            total = slope**2 * spread + share * own**2 @ weights + 2 * slope * coefficients @ memory
            kept = (skip * jnp.sqrt(variance / following)) ** degrees
            return following, total, (slope * memory + share * coefficients) * kept

        return onward(residual), onward(0.0)[1]

    start: tuple[Array, ...] = (first, jnp.zeros(()), jnp.zeros(_DEGREE))
    return jax.lax.scan(layer, start, shares)[1]
