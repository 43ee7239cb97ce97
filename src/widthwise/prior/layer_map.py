"""The map that a layer applies to v = (K_aa, K_ab, K_bb, H_ab), to second order.

The four stay separate variables when a = b. With M_ij = <s^(i)_a s^(j)_b>, the map is
K_ab <- Cb + Cw M_00 and H_ab <- bias_rate + weight_rate M_00 + Cw M_11 H_ab, and its derivatives
follow from dM_ij/dK_ab = M_(i+1)(j+1) and dM_ij/dK_aa = M_(i+2)j / 2.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.gaussian.powers import own_quartics, pair_quartics
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import has_corner
from widthwise.networks.mlp import MLP

# The entries of v, each an array over pairs of inputs. Without the NTK there are only three.
Vector = Sequence[Any]
Matrix = Sequence[Vector]
Averages = dict[tuple[int, int], Floats]
_ORDERS = [(i, j) for i in range(6) for j in range(6) if i + j in (0, 2, 4, 6)]


class Pairs(NamedTuple):
    """v at infinite width: matrices between two vectors of variances, or four vectors."""

    var_a: Floats
    cov: Floats
    var_b: Floats
    ntk: Floats


class Fluctuation(NamedTuple):
    """The 1/width statistics of v.

    Attributes:
        mean: The shift of v.
        covariance: Of the three entries of K with all of v.
        edge: The covariance of the preactivations with the NTK between different neurons.
    """

    mean: Vector
    covariance: Matrix
    edge: Matrix


class LayerMap:
    """One layer's map around its infinite-width point; `ntk=False` leaves H_ab out."""

    def __init__(self, net: MLP, v: Pairs, ntk: bool) -> None:
        self._net, self._v, self._ntk = net, v, ntk
        weight = net.weight_variance
        orders = _ORDERS if ntk else [order for order in _ORDERS if sum(order) <= 4]
        self._mean = mean = pair_averages(net.phi, orders, v.var_a, v.cov, v.var_b)
        if has_corner(net.phi) and v.cov.ndim == 2:
            # Nearly parallel rows count as parallel. That errs by their angle, while the averages
            # that grow as 1 / angle would amplify rounding.
            parallel = v.cov**2 > (1 - 1e-6) * np.outer(v.var_a, v.var_b)
            for order in orders:
                if sum(order) >= 4:
                    mean[order][parallel] = 0.0
        own_a, own_b = (pair_averages(net.phi, orders, k, k, k) for k in (v.var_a, v.var_b))
        self._own = own_a, own_b = {o: self._as_a(m) for o, m in own_a.items()}, own_b
        self._slope_a, self._slope_b = (weight * (own[1, 1] + own[2, 0]) for own in (own_a, own_b))
        self._kernel_row = [weight * entry for entry in _gradient(mean, 0)]
        # The mean of q, a neuron's share of the next v.
        self.mean_share = [weight * own_a[0, 0], weight * mean[0, 0], weight * own_b[0, 0]]
        if ntk:
            self._slope_gradient = [weight * entry for entry in _gradient(mean, 1)]
            pairs = zip(_gradient(mean, 0), self._slope_gradient, strict=True)
            self._ntk_row = [net.weight_rate * value + v.ntk * slope for value, slope in pairs]
            self._ntk_row.append(self._kernel_row[1])
            self.mean_share.append(net.weight_rate * mean[0, 0] + weight * v.ntk * mean[1, 1])

    def push(self, v: Vector) -> Vector:
        """J v, for the Jacobian J."""
        kernel = [self._slope_a * v[0], dot(self._kernel_row, v), self._slope_b * v[2]]
        return [*kernel, dot(self._ntk_row, v)] if len(v) == 4 else kernel

    def pull(self, g: Vector) -> Vector:
        """g J: a gradient in the next layer's v becomes one in this layer's."""
        aa, ab, bb = (g[1] * entry for entry in self._kernel_row)
        kernel = [aa + g[0] * self._slope_a, ab, bb + g[2] * self._slope_b]
        if len(g) == 3:
            return kernel
        return [own + g[3] * entry for own, entry in zip([*kernel, 0], self._ntk_row, strict=True)]

    def shift(self, before: Fluctuation) -> Vector:
        """The next layer's mean: J mean + (1/2) Hessian : covariance, and the edge's part."""
        net, covariance, weight = self._net, before.covariance, self._net.weight_variance
        mean = self._mean
        own_a, own_b = (m[4, 0] / 4 + m[3, 1] + 0.75 * m[2, 2] for m in self._own)
        cross = _half_hessian(mean, 0, covariance)
        terms = [weight * t for t in (own_a * covariance[0][0], cross, own_b * covariance[2][2])]
        if self._ntk:
            slopes = self._v.ntk * _half_hessian(mean, 1, covariance)
            terms.append(
                net.weight_rate * cross
                + weight * (slopes + 2 * _half_hessian(mean, 0, before.edge))
                + dot(self._slope_gradient, [row[3] for row in covariance])
            )
        return _add(self.push(before.mean), terms)

    def covariances(self, before: Fluctuation | None, width: float) -> tuple[Matrix, Matrix]:
        """The next layer's covariance and edge: J . J^T, plus those of `width` neurons' q."""
        net, v, weight = self._net, self._v, self._net.weight_variance
        own_a, own_b = (own_quartics(net.phi, variance) for variance in (v.var_a, v.var_b))
        m = own_a if v.cov.ndim == 1 else pair_quartics(net.phi, v.var_a, v.cov, v.var_b, self._ntk)
        aaaa, bbbb = self._as_a(own_a.aabb), own_b.aabb
        values = [[aaaa, m.aaab, m.aabb], [m.aaab, m.aabb, m.abbb], [m.aabb, m.abbb, bbbb]]
        second = [[weight**2 * entry for entry in row] for row in values]
        edge: Matrix = []
        if self._ntk:
            aa, ab, bb = (weight**2 * v.ntk * entry for entry in (m.aa_dadb, m.ab_dadb, m.bb_dadb))
            for row, products, slopes in zip(second, values, (aa, ab, bb), strict=True):
                row.append(weight * net.weight_rate * products[1] + slopes)
            aa, ab, bb = aa / width, ab / width, bb / width
            edge = [[0, 2 * aa, 4 * ab], [0, ab, 2 * bb], [0, 0, 0]]
        covariance = [
            [
                (entry - left * right) / width
                for entry, right in zip(row, self.mean_share, strict=True)
            ]
            for row, left in zip(second, self.mean_share, strict=False)
        ]
        if before is None:
            return covariance, edge
        return self._carry(before.covariance, covariance), self._carry(before.edge, edge)

    def _carry(self, old: Matrix, new: Matrix) -> Matrix:
        columns = map(self.push, zip(*map(self.push, old), strict=True))
        return [_add(*rows) for rows in zip(zip(*columns, strict=True), new, strict=True)]

    def _as_a(self, values: Floats) -> Floats:
        """A vector over the inputs a, shaped to broadcast over pairs."""
        return values if self._v.cov.ndim == 1 else values[:, None]


def dot(left: Vector, right: Vector) -> Any:
    """The sum of products over the entries that both have."""
    return sum(a * b for a, b in zip(left, right, strict=False))


def _add(left: Vector, right: Vector) -> Vector:
    return [a + b for a, b in zip(left, right, strict=True)]


def _gradient(mean: Averages, i: int) -> Vector:
    """Of M_ii in (K_aa, K_ab, K_bb)."""
    return [mean[i + 2, i] / 2, mean[i + 1, i + 1], mean[i, i + 2] / 2]


def _half_hessian(mean: Averages, i: int, c: Matrix) -> Floats:
    """Half the Hessian of M_ii in (K_aa, K_ab, K_bb), contracted with `c`."""
    return (
        mean[i + 4, i] * (c[0][0] / 8)
        + mean[i + 3, i + 1] * (c[0][1] + c[1][0]) / 4
        + mean[i + 2, i + 2] * (c[1][1] / 2 + (c[0][2] + c[2][0]) / 8)
        + mean[i + 1, i + 3] * (c[1][2] + c[2][1]) / 4
        + mean[i, i + 4] * (c[2][2] / 8)
    )
