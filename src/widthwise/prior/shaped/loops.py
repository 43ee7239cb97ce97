"""The self-loops at one vertex of the graph process, at large depth (Proposition 4.1)."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.quadrature import legendre_rule
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import as_shaped, psi_hat, refusing_overflow


class LoopStatistics(NamedTuple):
    """Means over s_l, the loops that a vertex has gained by layer l, on its way back to layer 0.

    Each has the weight w = sign(psi)^s_0 exp(2 (eta + |psi|) mean_l s_l), and q is |x|^2 / N_0.

    Attributes:
        weight: E[w q^s_0] (4.1), for each row.
        loops: E[w q^(s_0 - 1) s_l] (4.2), shaped (rows, depth + 1), from l = 0.
        mean_loops: Its average over the layers (4.3).
        mean_squared_loops: That of E[w q^s_0 s_l^2] (4.5).
    """

    weight: Annotated[Floats, "rows"]
    loops: Annotated[Floats, "rows depth+1"]
    mean_loops: Annotated[Floats, "rows"]
    mean_squared_loops: Annotated[Floats, "rows"]


@refusing_overflow()
def self_loop_statistics(
    net: ShapedMLP, x: Annotated[ArrayLike, "rows features"]
) -> LoopStatistics:
    """Proposition 4.1, for each row of `x`.

    Under the weight, s_0 has the terms of the series of (1 - 2 u)^(-1/2), with u = psi_hat q, and
    each loop has arrived by layer l with probability g3 = (e^(2 eta) - e^(2 eta l / L)) /
    (e^(2 eta) - 1). The paper's g1 is the mean of g3, and its g2 that of g3 (1 - g3).

    Raises:
        OutOfRange: The series diverges. For a negative psi the network is still well defined.
    """
    net, x = as_shaped(net), as_inputs(x)
    u = psi_hat(net) * np.mean(x**2, axis=1)
    if (worst := 2 * np.abs(u).max()) >= 1:
        raise OutOfRange(
            f"The sum over self-loops diverges for row {np.abs(u).argmax()} of x: "
            f"divide the inputs by more than {worst**0.5:.3g}."
        )
    nodes, weights = legendre_rule(64, 0.0, 1.0)
    arrived = _arrived(net.eta, nodes)
    g1, g2 = weights @ arrived, weights @ (arrived * (1 - arrived))
    weight = np.exp(-abs(net.psi)) / np.sqrt(1 - 2 * u)
    final_loops = psi_hat(net) * weight / (1 - 2 * u)
    return LoopStatistics(
        weight,
        np.outer(final_loops, _arrived(net.eta, np.linspace(0, 1, net.depth + 1))),
        final_loops * g1,
        u * weight / (1 - 2 * u) ** 2 * ((1 + u) * g1 - 3 * u * g2),
    )


def _arrived(eta: float, share: Floats) -> Floats:
    """g3, in a form that is exact at eta = 0."""
    return 1 - share * exprel(2 * eta * share) / exprel(2 * eta)
