"""The variances at which a deep network neither amplifies nor forgets its input.

With <.> a mean over z ~ Normal(0, K), a layer maps K to Cb + Cw <phi^2>. A fixed point K is
critical when changes in an input's length and in its direction both keep their size:
Cw <phi'^2 + phi phi''> = Cw <phi'^2> = 1.
"""

import functools
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_number
from widthwise.core.errors import InvalidInput
from widthwise.core.quadrature import normal_panels
from widthwise.networks.activations import (
    Activation,
    Elementwise,
    LeakyReLU,
    as_activation,
    kinks,
)
from widthwise.networks.derivatives import derivatives_at

_SEARCHED_VARIANCES = np.geomspace(1e-2, 1e2, 33)
_NEAR_ORIGIN = 1e-4  # a variance at which the layer map's first nonlinear term decides


class CriticalPoint(NamedTuple):
    """Critical variances, and the preactivation variance that they keep (1 if they keep any)."""

    weight_variance: float
    bias_variance: float
    fixed_point: float


def critical_point(activation: str | Elementwise, residual: float = 0.0) -> CriticalPoint | None:
    """The activation's critical point, or None if it has none, as for sigmoid and softplus.

    A residual connection carries residual^2 of the variance, and leaves the rest to the layer.
    """
    share = 1 - as_number(residual, "residual") ** 2
    point = _critical_point(as_activation(activation))
    if point is None or share <= 0:
        return None
    weight_variance, bias_variance, fixed_point = point
    return CriticalPoint(share * weight_variance, share * bias_variance, fixed_point)


@functools.lru_cache(maxsize=256)
@in_float64
def default_variances(phi: Activation) -> tuple[float, float]:
    """The critical variances; without any, no biases and weights that map variance 1 to itself."""
    if point := _critical_point(phi):
        return point.weight_variance, point.bias_variance
    square, _, _ = _averages(phi, 1.0)
    if not 0 < square < np.inf:
        raise InvalidInput("The activation has no default variances: give both.")
    return 1 / square, 0.0


@functools.lru_cache(maxsize=256)
@in_float64
def _critical_point(phi: Activation) -> CriticalPoint | None:
    if isinstance(phi, LeakyReLU):
        return CriticalPoint(2 / (1 + phi.slope**2), 0.0, 1.0)
    values, slopes = derivatives_at(phi, np.array([-1e-30, 1e-30]), 2)  # a corner has two slopes
    gain = float(np.mean(slopes**2))
    at_origin = CriticalPoint(1 / gain, 0.0, 0.0) if abs(values[0]) < 1e-14 < gain**0.5 else None
    # The origin attracts unless a small variance grows, by more than rounding.
    if at_origin and _averages(phi, _NEAR_ORIGIN)[0] <= gain * _NEAR_ORIGIN * (1 + 1e-12):
        return at_origin
    return _away_from_origin(phi) or at_origin


def _away_from_origin(phi: Activation) -> CriticalPoint | None:
    """The first root of <phi phi''> that needs no negative bias variance."""
    from scipy.optimize import brentq  # slow to import, and few activations get here

    signs = np.sign([_averages(phi, variance)[2] for variance in _SEARCHED_VARIANCES])
    for index in np.flatnonzero(signs[:-1] * signs[1:] < 0):
        bracket = _SEARCHED_VARIANCES[index : index + 2]
        variance = brentq(lambda k: _averages(phi, k)[2], *bracket, xtol=1e-13)
        square, slope_square, _ = _averages(phi, variance)
        if (bias_variance := variance - square / slope_square) >= 0:
            return CriticalPoint(1 / slope_square, bias_variance, variance)
    return None


def _averages(phi: Activation, variance: float) -> list[float]:
    """<phi^2>, <phi'^2> and <phi phi''>. The last is by parts, which counts a corner's delta."""
    std = np.sqrt(variance)
    nodes, weights = normal_panels(np.array([kink.place for kink in kinks(phi)]) / std)
    value, slope = derivatives_at(phi, std * nodes, 2)
    with np.errstate(over="ignore", invalid="ignore"):
        terms = value**2, slope**2, value * slope * nodes / std - slope**2
        return [float(weights @ term) for term in terms]
