"""Most activations are sums of blurred corners, whose averages are closed forms at any variance.

The corner is |z| / 2, and blurring by b averages it over z + Normal(0, b). That only adds b to the
variance, so ReLU's formulas serve them all.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widthwise.core.arrays import Floats
from widthwise.networks.activations import Activation, LeakyReLU, Named

_LOGISTIC_COMPONENTS = 14


class Blurred(NamedTuple):
    """phi(z) = constant + linear z + sum_k weights_k shape(z; blurs_k).

    The shape is "corner" itself, its derivative "step", or "gate", which is z times the step.
    At most one of `linear` and `constant` is not 0.
    """

    shape: str
    weights: Floats
    blurs: Floats
    linear: float = 0.0
    constant: float = 0.0

    @property
    def derivatives(self) -> int:
        """How often the corner is differentiated to get the shape."""
        return int(self.shape == "step")


def as_blurred(phi: Activation) -> Blurred | None:
    """The activation in this form, if it has one."""
    one = np.ones(1)
    match phi:
        case LeakyReLU(slope):
            return Blurred("corner", (1 - slope) * one, 0 * one, linear=(1 + slope) / 2)
        case Named("erf"):
            return Blurred("step", 2 * one, one / 2)
        case Named("gelu"):
            return Blurred("gate", one, one, linear=0.5)
        case Named("tanh"):
            weights, blurs = logistic_mixture()
            return Blurred("step", 2 * weights, blurs / 4)
        case Named("sigmoid"):
            return Blurred("step", *logistic_mixture(), constant=0.5)
        case Named("swish"):
            return Blurred("gate", *logistic_mixture(), linear=0.5)
        case Named("softplus"):
            return Blurred("corner", *logistic_mixture(), linear=0.5)
    return None


@functools.cache
def logistic_mixture() -> tuple[Floats, Floats]:
    """Weights w and variances b with sigmoid(z) = sum w Phi(z / sqrt(b)), to about 1e-10.

    A logistic variable is a normal one whose variance has the density
    sum_j (-1)^(j+1) j^2 exp(-j^2 b / 2). This is the Gauss rule of that law in b^(-1/6), a power
    that converges fast and makes the slope at 0 exact.
    """
    variances = np.geomspace(0.08, 120, 100)
    # The density by Poisson summation, which does not cancel at small b.
    squares = (np.pi * np.arange(1, 40, 2)[:, None]) ** 2
    density = variances**-2.5 * ((squares - variances) * np.exp(-squares / (2 * variances))).sum(0)
    mass = np.maximum(density, 0) * variances
    # Reducing this arrow matrix to tridiagonal form gives the law's Jacobi matrix.
    arrow = np.diag(np.append(0, variances ** (-1 / 6)))
    arrow[0, 1:] = arrow[1:, 0] = np.sqrt(mass / mass.sum())
    kept = slice(1, _LOGISTIC_COMPONENTS + 1)
    nodes, vectors = np.linalg.eigh(scipy.linalg.hessenberg(arrow)[kept, kept])
    return vectors[0] ** 2, nodes**-6
