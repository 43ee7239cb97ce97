"""Training at infinite width, where the NTK stays as it was at initialisation.

With H the NTK and K the NNGP kernel, training moves the output at x by H_x g(H) (y - f(0)), where
the gain g is set by the algorithm. So with the row's weights w = g(H) H_x, the ensemble has

    mean = w.y        variance = K_xx - 2 w.K_x + w.K w

A row that occurs m times is kept once, with its kernels and its mean target scaled by sqrt(m).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas

from widthwise.core.arrays import Floats
from widthwise.core.errors import Hopeless
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import KernelSolver, largest_eigenvalue, overlap
from widthwise.core.repeats import DistinctRows, counted_modes, row_groups
from widthwise.core.results import Fit, Moments
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow
from widthwise.prior.kernels import Kernels, kernel_diagonals, kernels
from widthwise.training.problem import TrainingProblem


class Diverges(Hopeless):
    """Gradient descent with too long a step: no other method would do better."""


def kept_positive(variance: Floats, frozen: Floats) -> Floats:
    """Below half of its `frozen` value, a variance's straight line goes on as a decay."""
    decay = (
        frozen / 2 * np.exp(np.minimum(2 * variance / np.where(frozen > 0, frozen, np.inf), 1) - 1)
    )
    return np.where(variance < frozen / 2, decay, variance)


def flow_gain(eigenvalues: ArrayLike, time: ArrayLike) -> Floats:
    """(1 - exp(-eigenvalue time)) / eigenvalue; 0 outside the NTK's span, where nothing moves."""
    moving = np.asarray(eigenvalues) > 0
    rates = np.where(moving, eigenvalues, 1.0)
    with np.errstate(over="ignore"):
        return moving * -np.expm1(-rates * time) / rates


def descent_gain(eigenvalues: Floats, rate: float, steps: int) -> Floats:
    """(1 - (1 - rate eigenvalue)^steps) / eigenvalue, exact for tiny eigenvalues too."""
    step = rate * eigenvalues
    small = step < 0.5
    as_flow = flow_gain(eigenvalues, -steps * np.log1p(-step * small) / _positive(eigenvalues))
    return np.where(small, as_flow, (1 - (1 - step) ** steps) / _positive(eigenvalues))


def require_stable(rate: float, largest_eigenvalue: float) -> None:
    """Refuse a step of gradient descent that would diverge."""
    if rate * largest_eigenvalue >= 2:
        raise Diverges(
            f"Gradient descent diverges at rate {rate:g}: the largest stable rate is just under "
            f"{2 / largest_eigenvalue:.6g}, which is 2 over the NTK's largest eigenvalue."
        )


def gains(eigenvalues: Floats, algorithm: Algorithm, ridge: float = 0.0) -> Floats:
    """g(eigenvalue + ridge), for the whole of the `algorithm`."""
    rates = eigenvalues + ridge
    if isinstance(algorithm, GradientDescent):
        require_stable(algorithm.rate, rates.max(initial=ridge))
        if algorithm.steps is not None:
            return descent_gain(rates, algorithm.rate, algorithm.steps)
    return flow_gain(rates, algorithm.time if isinstance(algorithm, GradientFlow) else math.inf)


class FrozenMoments(NamedTuple):
    """The ensemble at some test rows. Leading axes are those of the gains.

    Attributes:
        weights: (..., modes, test rows), w.
        mean: (..., outputs, test rows).
        half: With `weights`, the factors of the variance: K w / 2 - K_x.
    """

    weights: Floats
    mean: Floats
    half: Floats

    def variance(self, initial: Floats) -> Floats:
        """Given the test rows' NNGP: from its diagonal the variances, else their covariance."""
        return initial + symmetric_overlap(self.weights, self.half, initial.ndim == 2)


class Modes:
    """The NTK's eigenvectors on the training rows, along which the residual decays.

    Attributes:
        rates: The positive eigenvalues, ascending, with each row weighted by its count.
        vectors: (rows, modes). A function f of the rows has the amplitudes f @ vectors, and the
            time integral of the counted residual is `vectors` times that of its amplitudes.
        targets: (outputs, modes), the amplitudes of y.
        nngp: (modes, modes), the covariance of the amplitudes of f(0).
    """

    def __init__(self, rows: DistinctRows, nngp: Floats, ntk: Floats) -> None:
        self.rates, self.vectors = counted_modes(ntk, rows.counts)
        self.targets = rows.y.T @ self.vectors
        self.nngp = self.project(nngp)

    @property
    def energies(self) -> Floats:
        """The mean square of each mode's initial residual, summed over outputs."""
        return np.sum(self.targets**2 + np.maximum(np.diag(self.nngp), 0), axis=0)

    def project(self, kernel: Floats) -> Floats:
        """A kernel on the training rows, between modes."""
        return self.vectors.T @ kernel @ self.vectors

    def amplitudes(self, nngp: Floats, ntk: Floats) -> Kernels:
        """The kernels from the training rows to test rows, as (modes, test rows)."""
        return Kernels(self.vectors.T @ nngp, self.vectors.T @ ntk)

    def gains(self, algorithm: Algorithm, ridge: float = 0.0) -> Floats:
        """g(H + ridge) on each mode. For many times or ridges at once, call `flow_gain`."""
        return gains(self.rates, algorithm, ridge)

    def moments(self, gains: Floats, amplitudes: Kernels) -> FrozenMoments:
        """At the test rows with these `amplitudes`, for `gains` of the shape (..., modes)."""
        weights = gains[..., None] * amplitudes.ntk
        half = self.nngp @ weights / 2 - amplitudes.nngp
        return FrozenMoments(weights, self.targets @ weights, half)


def step_share(algorithm: Algorithm | None, modes: Modes) -> float:
    """The share of a 1/width correction that is in doubt because descent's steps are finite.

    It is a tenth at an eighth of the largest stable rate, as the tensors show beside the flow.
    """
    rate = algorithm.rate if isinstance(algorithm, GradientDescent) else 0.0
    return 0.4 * rate * float(modes.rates.max(initial=0.0))


def symmetric_overlap(left: Floats, right: Floats, joint: bool) -> Floats:
    """left^T right plus its transpose, or the diagonal of that."""
    half = overlap(left, right, joint)
    return half + (half.mT if joint else half)


class FrozenFit(Fit):
    """The ensemble of infinitely wide networks after training."""

    method = "infinite"

    def __init__(self, problem: TrainingProblem) -> None:
        super().__init__(problem.x, problem.y)
        self.net, self.algorithm = problem.net, problem.algorithm
        self._distinct = rows = problem.rows
        self._groups = row_groups(problem.x) if len(rows.x) < self._rows else np.arange(self._rows)
        self._block_rows = max(self._block_rows // len(problem.stops), 1)
        require_room(problem)
        self._solution = _kind(problem)(problem, kernels(self.net, rows.x))

    def weights(self, x_test: Floats) -> Floats:
        """(test rows, rows): training moves the output there by these times y - f(0)."""
        weights = self._solution.row_weights(kernels(self.net, self._distinct.x, x_test).ntk)
        return (weights / self._distinct.counts[:, None])[self._groups].T

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        return self._moments_on_the_way(x_test, covariance)[-1]

    def _moments_on_the_way(self, x_test: Floats, covariance: bool = False) -> list[Moments]:
        frozen = self._solution.moments(kernels(self.net, self._distinct.x, x_test))
        # At a training row the terms cancel, and rounding may leave them just below zero.
        variances = np.maximum(frozen.variance(kernel_diagonals(self.net, x_test).nngp), 0)
        joint = frozen.variance(kernels(self.net, x_test).nngp)[-1] if covariance else None
        return [
            Moments(mean.T, each[:, None], joint)
            for mean, each in zip(frozen.mean, variances, strict=True)
        ]


def require_room(problem: TrainingProblem) -> None:
    """Refuse at once a table whose kernels do not fit in memory."""
    matrices = _kind(problem).matrices
    require_host_memory("Training", len(problem.rows.x), lambda size: matrices * size**2)


def _kind(problem: TrainingProblem) -> "type[_Stopped | _Converged]":
    converges = getattr(problem.algorithm, "time", math.inf) == math.inf
    return _Converged if converges and not problem.earlier else _Stopped


class _Stopped:
    """Training that stops early, in the NTK's modes."""

    matrices = 5

    def __init__(self, problem: TrainingProblem, prior: Kernels) -> None:
        self._modes = Modes(problem.rows, prior.nngp, prior.ntk)
        self._gains = np.array([self._modes.gains(each, problem.ridge) for each in problem.stops])

    def row_weights(self, ntk: Floats) -> Floats:
        return self._modes.vectors @ (self._gains[-1, :, None] * (self._modes.vectors.T @ ntk))

    def moments(self, cross: Kernels) -> FrozenMoments:
        return self._modes.moments(self._gains, self._modes.amplitudes(cross.nngp, cross.ntk))


class _Converged:
    """Training to the end, by a Cholesky factor in the memory of `prior`. Rows serve as modes."""

    matrices = 3

    def __init__(self, problem: TrainingProblem, prior: Kernels) -> None:
        rows, algorithm, ridge = problem.rows, problem.algorithm, problem.ridge
        self._root_counts = np.sqrt(rows.counts)[:, None]
        self._targets = (self._root_counts * rows.y).T
        if rows.counts.max() > 1:
            for kernel in (prior.nngp, prior.ntk):
                kernel *= self._root_counts
                kernel *= self._root_counts.T
        if isinstance(algorithm, GradientDescent):
            require_stable(
                algorithm.rate, largest_eigenvalue(prior.ntk.dot, len(rows.x), steps=40) + ridge
            )
        self._solver = KernelSolver(prior.ntk, ridge, overwrite=True)
        # One triangle of K, with half the diagonal, acts as K / 2 in the symmetric product.
        self._half_nngp = prior.nngp
        self._half_nngp[np.diag_indices(len(rows.x))] /= 2

    def row_weights(self, ntk: Floats) -> Floats:
        return self._root_counts * self._solver.solve(self._root_counts * ntk)

    def moments(self, cross: Kernels) -> FrozenMoments:
        weights = self._solver.solve(self._root_counts * cross.ntk)
        half = blas.dtrmm(1.0, self._half_nngp.T, weights, lower=True)
        half -= self._root_counts * cross.nngp
        return FrozenMoments(weights[None], (self._targets @ weights)[None], half[None])


def _positive(eigenvalues: Floats) -> Floats:
    return np.where(eigenvalues > 0, eigenvalues, 1.0)
