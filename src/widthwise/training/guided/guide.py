"""Infinite width, as the guide of a few real networks."""

from typing import NamedTuple

import numpy as np

from widthwise.core.accuracy import probe_rows
from widthwise.core.arrays import Floats
from widthwise.core.limits import require_host_memory
from widthwise.prior.kernels import kernel_diagonals, kernels
from widthwise.training.frozen import Modes
from widthwise.training.problem import TrainingProblem

_MATRICES = 7
_ROUNDING = 1e-10  # of the initial variance: what float32 leaves of it at a training row


class Guidance(NamedTuple):
    """Infinite width at some test rows. All but `ntk` have a first axis of stops.

    Attributes:
        mean: (rows, outputs).
        variance: (rows, 1), never 0.
        gains: (rows, distinct training rows): training moves the output by these times y - f(0).
        shapes: (2, rows, outputs), how the mean moves if the NTK's diagonal or its scale shifts.
        ntk: (rows, modes).
    """

    mean: Floats
    variance: Floats
    gains: Floats
    shapes: Floats
    ntk: Floats


class Guide:
    """The NTK's modes for one problem.

    Attributes:
        gains: (stops, modes).
    """

    def __init__(self, problem: TrainingProblem) -> None:
        self.problem, rows = problem, problem.rows
        require_host_memory("Guiding real networks", len(rows.x), lambda n: _MATRICES * n**2)
        prior = kernels(problem.net, rows.x)
        self.modes = modes = Modes(rows, *prior)
        self.gains = np.array([modes.gains(stop, problem.ridge) for stop in problem.stops])
        forces = self.gains[:, :, None] * modes.targets.T
        diagonal = (np.diag(prior.ntk) / rows.counts)[:, None]
        on_diagonal = modes.vectors.T @ (diagonal * (modes.vectors @ forces))
        on_scale = (1 - self.gains * modes.rates)[:, :, None] * forces
        self._shapes = np.stack([self.gains[:, :, None] * on_diagonal, on_scale], axis=1)
        self.probes = probe_rows(problem.x)
        self.at_probes = self.at(self.probes)

    def at(self, x_test: Floats) -> Guidance:
        net, modes = self.problem.net, self.modes
        amplitudes = modes.amplitudes(*kernels(net, self.problem.rows.x, x_test))
        frozen, initial = modes.moments(self.gains, amplitudes), kernel_diagonals(net, x_test).nngp
        variance = np.maximum(frozen.variance(initial), _ROUNDING * initial + 1e-200)[..., None]
        gains, ntk = (modes.vectors @ frozen.weights).mT, amplitudes.ntk.T
        return Guidance(frozen.mean.mT, variance, gains, ntk @ self._shapes, ntk)

    def row_gains(self, x_test: Floats) -> Floats:
        return self.at(x_test).gains

    def covariance(self, x_test: Floats) -> Floats:
        """Between the test rows, at the last stop."""
        net, modes = self.problem.net, self.modes
        amplitudes = modes.amplitudes(*kernels(net, self.problem.rows.x, x_test))
        return modes.moments(self.gains[-1], amplitudes).variance(kernels(net, x_test).nngp)
