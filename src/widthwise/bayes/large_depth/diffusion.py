"""The kernel's diffusion through the depth, which every order in 1/width expands.

Carried to the output by the noise-free flow, the kernel has the generator
(B_0 + b B_1 + b^2 B_2) / width in each layer, with b, the drift and the covariance as in
`prior.shaped.features`. So order k of E h(K) is a sum over the 3^k words p_1 .. p_k of a strength
times B_(p_k) .. B_(p_1) h. The layer nearest the output acts first.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from widthwise.core.arrays import Floats
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import feedback

POWERS = 3


class Changes(NamedTuple):
    """What each order from the second on adds at some probes, as (orders, probes, outputs)."""

    mean: Floats
    variance: Floats


def ordered_strengths(net: ShapedMLP, order: int) -> list[Floats]:
    """For k = 1 .. order, the integrals of the product of b(s_i)^p_i depth / width(s_i).

    They run over the shares of the depth that are left, s_1 < .. < s_k, and are flat arrays in
    which p_k varies fastest.
    """
    # At eta = 0 the integrands are polynomials of degree under 3 k; the rest is for e^(4 k eta s).
    nodes, weights = legendre.leggauss(3 * order + 12 + math.ceil(2 * order * abs(net.eta)))
    series = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    up_to_nodes = legendre.legval(nodes, legendre.legint(series, lbnd=-1))
    totals, start = [np.zeros(POWERS**k) for k in range(1, order + 1)], 0
    for width, run in itertools.groupby(reversed(net.widths or ())):
        layers = len(list(run))
        b = feedback(net, (start + layers * (nodes + 1) / 2) / net.depth)
        rates = b ** np.arange(POWERS)[:, None] * layers / (2 * width)
        inner = np.ones((1, len(nodes)))
        for total in totals:
            integrands = (inner[:, None] * rates).reshape(len(total), -1)
            inner = total[:, None] + integrands @ up_to_nodes
            total += integrands @ weights
        start += layers
    return totals
