"""The prior of a shaped network in the limit of large depth (Hanin and Zlokapa, 2024).

Given the hidden weights, the output is Gaussian with covariance K + dK. K is the Gram matrix of
`feature_map`. Each layer adds Wishart noise w, with Cov(w_ab, w_cd) = (K_ac K_bd + K_ad K_bc) / N,
and the layers after it turn that into dK_ab = w_ab + b K_ab (w_aa + w_bb). Everything here carries
an error of order 1/depth.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_inputs
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.quadrature import legendre_rule
from widthwise.networks.mlp import ShapedMLP

# The correction holds the sixth power of a feature's length, which must stay a float64.
_LONGEST_FEATURE = 1e40


class Strengths(NamedTuple):
    """lam_k = sum over layers of b^k / width: all that first order knows about the architecture.

    With s the share of the depth that is left, b(s) = psi (1 - e^(-2 eta s)) / (2 eta). For equal
    widths, lam0 = depth / width and the paper's constant c (6.2) is 2 lam2 / lam0.
    """

    lam0: float
    lam1: float
    lam2: float

    def self_shift(self, variance: Floats) -> Floats:
        """m_a = 2 lam1 K_aa + 3 lam2 K_aa^2, the relative growth of a feature's mean length."""
        return (2 * self.lam1 + 3 * self.lam2 * variance) * variance


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """Turn NumPy's overflow, which these high powers of the data invite, into `OutOfRange`."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            yield
    except FloatingPointError as error:
        raise OutOfRange("A large-depth formula overflows: rescale the data.") from error


def as_shaped(net: Any) -> ShapedMLP:
    """`net`, once it is known to have a large-depth limit."""
    if not isinstance(net, ShapedMLP):
        raise InvalidInput(f"The large-depth limit is that of a ShapedMLP, not of {net!r}.")
    if abs(net.eta) + abs(math.log(net.output_scale)) > math.log(_LONGEST_FEATURE):
        raise OutOfRange(
            f"With eta = {net.eta:g} and output_scale = {net.output_scale:g}, the large-depth "
            "correction leaves the range of float64: bring them nearer to 0 and 1."
        )
    return net


def psi_hat(net: ShapedMLP) -> float:
    """psi (e^(2 eta) - 1) / (2 eta): the nonlinearity, summed over growing or shrinking layers."""
    return net.psi * float(exprel(2 * net.eta))


def feature_map(
    net: ShapedMLP, x: Annotated[ArrayLike, "rows features"], name: str = "x"
) -> Annotated[Floats, "rows features"]:
    """x_hat = e^eta (1 - 2 psi_hat |x|^2 / N_0)^(-1/2) x / sqrt(N_0), times `output_scale` (2.13).

    Its Gram matrix is the limit of the network's NNGP kernel as the depth grows.

    Raises:
        OutOfRange: A row, of the array called `name`, blows up inside the network.
    """
    net, x = as_shaped(net), as_inputs(x, name)
    length = np.hypot.reduce(x, axis=1, keepdims=True, initial=0.0) / math.sqrt(x.shape[1])
    reach = math.sqrt(2 * abs(psi_hat(net))) * length
    if net.psi > 0 and reach.max() >= 1:
        raise OutOfRange(
            f"The longest row of {name} blows up inside the shaped network: lower psi, or "
            f"divide the inputs by more than {reach.max():.3g}. Twice that is safer."
        )
    divisor = np.sqrt(1 - reach**2) if net.psi > 0 else np.hypot(1, reach)
    gain = net.output_scale * math.exp(net.eta) / divisor
    if (length > _LONGEST_FEATURE / gain).any():
        raise OutOfRange(f"The kernel of {name} overflows: rescale the inputs or the output.")
    return gain * x / math.sqrt(x.shape[1])


def feedback(net: ShapedMLP, share_left: Floats) -> Floats:
    """b, for the layers that have this share of the depth after them."""
    # The features carry output_scale, and b multiplies their squared length.
    return net.psi * share_left * exprel(-2 * net.eta * share_left) / net.output_scale**2


def strengths(net: ShapedMLP) -> Strengths:
    """The three sums over layers that set the first-order correction; 0 at infinite width.

    They are integrals, since the paper's closed forms g1 and g2 cancel badly near eta = 0.
    """
    if (widths := as_shaped(net).widths) is None:
        return Strengths(0.0, 0.0, 0.0)
    within_layer, weights = legendre_rule(16, 0.0, 1.0)
    share_left = (np.arange(net.depth)[::-1, None] + within_layer) / net.depth
    b = feedback(net, share_left)
    inverse_widths = 1 / np.array(widths, np.float64)
    return Strengths(*(float(inverse_widths @ b**power @ weights) for power in range(3)))
