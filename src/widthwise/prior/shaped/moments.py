"""Closed forms for the prior moments of a deep shaped network, to first order in 1/width.

They follow from the mean and covariance of the random kernel (see `features`):

    E dK_ab           = K_ab (m_a + m_b) + 2 lam2 K_ab^3
    Cov(dK_ab, dK_cd) = lam0 (K_ac K_bd + K_ad K_bc)
                      + 2 lam1 [K_ab (K_ac K_ad + K_bc K_bd) + K_cd (K_ac K_bc + K_ad K_bd)]
                      + 2 lam2 K_ab K_cd (K_ac^2 + K_ad^2 + K_bc^2 + K_bd^2)

The paper's (3.8), (3.9) and Corollary 4.2 have half of the lam1 term, and count 2 s^2 shuffles at a
vertex with s self-loops where there are s^2 + s.
"""

import itertools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_targets
from widthwise.core.errors import InvalidInput
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import Strengths, feature_map, refusing_overflow, strengths


def as_pairs(pairs: Any, rows: int) -> np.ndarray:
    """Pairs of row numbers, shaped (pairs, 2)."""
    try:
        array = np.asarray(pairs)
    except ValueError:
        array = np.empty(0)
    if array.shape[1:] != (2,) or array.size == 0 or array.dtype.kind not in "iu":
        raise InvalidInput(f"pairs must be like [(0, 1), (1, 1)], of row numbers, not {pairs!r}.")
    if array.min() < 0 or array.max() >= rows:
        raise InvalidInput(f"pairs must name rows of x, from 0 to {rows - 1}.")
    return array


@refusing_overflow()
def prior_moment(
    net: ShapedMLP, x: Annotated[ArrayLike, "rows features"], pairs: Annotated[ArrayLike, "pairs 2"]
) -> float:
    """The mean over networks of the product of the random kernel's entries at `pairs` (3.8).

    The random kernel is the covariance of the output, given the hidden weights.
    """
    features, lam = feature_map(net, x), strengths(net)
    ends = features[as_pairs(pairs, len(features))]
    entries = np.vecdot(ends[:, 0], ends[:, 1])
    growth = lam.self_shift(np.vecdot(ends, ends)).sum()
    moment = entries.prod() * (1 + growth + 2 * lam.lam2 * entries @ entries)
    for two in map(list, itertools.combinations(range(len(ends)), 2)):
        moment += _covariance(ends[two], lam) * np.delete(entries, two).prod()
    return float(moment)


@refusing_overflow()
def prior_characteristic(
    net: ShapedMLP, x: Annotated[ArrayLike, "rows features"], t: Annotated[ArrayLike, "rows"]
) -> float:
    """E exp(i t.f(x)) = E exp(-t.(K + dK) t / 2) under the prior (Corollaries 3.2 and 4.2)."""
    features, lam = feature_map(net, x), strengths(net)
    if (t := as_targets(t, len(features), "t")).ndim != 1:
        raise InvalidInput(f"t must have one number for each row of x, not the shape {t.shape}.")
    kernel = features @ features.T
    image = kernel @ t
    loops = t * image
    shift = 2 * lam.self_shift(np.diag(kernel)) @ loops + 2 * lam.lam2 * t @ kernel**3 @ t
    variance = (
        2 * lam.lam0 * loops.sum() ** 2
        + 8 * lam.lam1 * loops @ image**2
        + 8 * lam.lam2 * loops @ kernel**2 @ loops
    )
    return math.exp(-loops.sum() / 2) * float(1 - shift / 2 + variance / 8)


def _covariance(ends: Floats, lam: Strengths) -> float:
    """Cov(dK_ab, dK_cd), from the features ((a, b), (c, d))."""
    ab, cd = np.vecdot(ends[:, 0], ends[:, 1])
    (ac, ad), (bc, bd) = ends[0] @ ends[1].T
    return (
        lam.lam0 * (ac * bd + ad * bc)
        + 2 * lam.lam1 * (ab * (ac * ad + bc * bd) + cd * (ac * bc + ad * bd))
        + 2 * lam.lam2 * ab * cd * (ac**2 + ad**2 + bc**2 + bd**2)
    )
