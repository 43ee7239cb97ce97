"""Both ways of learning at infinite width, for rows that have weights."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, blocks
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import KernelSolver
from widthwise.core.repeats import DistinctRows
from widthwise.core.results import Fit, Moments
from widthwise.networks.algorithms import GradientFlow
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernel_diagonals, kernels
from widthwise.tables.fitting import tiles
from widthwise.training.frozen import Modes


class HeldOut(NamedTuple):
    """Some rows' `mean`, (rows, outputs), and the network's `variance`, given the other rows."""

    rows: slice
    mean: Floats
    variance: Floats


class Limit(Fit):
    """A fit whose mean alone costs one row of a kernel. It gives no covariances."""

    method = "infinite"
    _coefficients: Floats

    def __init__(self, net: MLP, rows: DistinctRows, matrices: float) -> None:
        super().__init__(rows.x, rows.y)
        self._net, self._x, self._y = net, rows.x, rows.y
        require_host_memory(
            "Fitting", self._rows, lambda size: size * (matrices * size + 3 * self._block_rows)
        )

    def mean(self, x: Floats) -> Floats:
        """(rows, outputs)."""
        parts = blocks(len(x), self._block_rows)
        mean = np.vstack([self._kernel(x[part]) @ self._coefficients for part in parts])
        self._require_meaningful(mean, np.zeros(1))
        return mean

    @abstractmethod
    def _kernel(self, x: Floats) -> Floats:
        """(rows, training rows)."""


class PosteriorLimit(Limit):
    """The Gaussian process in which a row's noise is `noise` over its count."""

    def __init__(self, net: MLP, rows: DistinctRows, noise: float) -> None:
        super().__init__(net, rows, 1.2 if noise else 4.0)
        self._noises = noise / rows.counts
        self._side = self._scaled(rows.x)
        self._solver = KernelSolver(tiles.kernel(net, self._side), self._noises, overwrite=True)
        self._coefficients = self._solver.solve(rows.y)
        self.log_evidence = self._solver.log_density(rows.y)

    def held_out(self, counts: Floats, most: int) -> HeldOut:
        """For the last rows, each without one of its `counts` observations."""
        rows = slice(max(self._rows - most, 0), None)
        white = self._solver.whiten(np.eye(self._rows, self._rows - rows.start, -rows.start))
        total, noises = 1 / np.maximum(np.sum(white**2, axis=0), 1e-12), self._noises[rows]
        variance = np.maximum(total - noises, 1e-12 * total)
        left = noises / np.maximum(noises + variance * (1 - 1 / counts[rows]), 1e-300)
        left[counts[rows] == 1] = 1.0
        residuals = (left * total)[:, None] * self._coefficients[rows]
        return HeldOut(rows, self._y[rows] - residuals, left * variance)

    def _kernel(self, x: Floats) -> Floats:
        return tiles.kernel(self._net, self._scaled(x), self._side)

    def _scaled(self, x: Floats) -> tiles.Side:
        return tiles.Side(x, self._net.weight_variance / x.shape[1])

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        cross = self._kernel(x_test)
        explained = np.sum(self._solver.whiten(cross.T) ** 2, axis=0)
        variance = np.maximum(tiles.diagonal(self._net, self._scaled(x_test)) - explained, 0.0)
        return Moments(cross @ self._coefficients, variance[:, None])


class TrainedLimit(Limit):
    """The ensemble after gradient flow on a loss in which each row has its count."""

    def __init__(self, net: MLP, rows: DistinctRows, time: float) -> None:
        super().__init__(net, rows, 5.0)
        self._modes = modes = Modes(rows, *kernels(net, rows.x))
        self._gains = modes.gains(GradientFlow(time))
        self._coefficients = modes.vectors @ (self._gains * modes.targets).T

    def _kernel(self, x: Floats) -> Floats:
        return kernels(self._net, x, self._x).ntk

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        nngp, ntk = kernels(self._net, x_test, self._x)
        frozen = self._modes.moments(self._gains, self._modes.amplitudes(nngp.T, ntk.T))
        variance = frozen.variance(kernel_diagonals(self._net, x_test).nngp)
        return Moments(ntk @ self._coefficients, np.maximum(variance, 0.0)[:, None])
