"""Training at infinite width, where the NTK stays as it was at initialisation.

With H the NTK and K the NNGP kernel, training moves the output at x by H_x g(H) (y - f(0)), where
the gain g is set by the algorithm. So with the row's weights w = g(H) H_x, the ensemble has

    mean = w.y        variance = K_xx - 2 w.K_x + w.K w

A row that occurs m times is kept once, with its kernels and its mean target scaled by sqrt(m).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import KernelSolver, spectrum
from widthwise.core.repeats import merge_repeats, row_groups
from widthwise.core.results import Fit, Moments
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernel_diagonals, kernels


class Diverges(OutOfRange):
    """Gradient descent with too long a step: no other method would do better."""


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


class FrozenFit(Fit):
    """The ensemble of infinitely wide networks after training."""

    method = "infinite"

    def __init__(
        self, net: MLP, x: Floats, y: Floats, algorithm: Algorithm, ridge: float = 0.0
    ) -> None:
        super().__init__(x, y)
        self.net, self.algorithm = net, algorithm
        self._x, targets, counts = merge_repeats(x, y.reshape(len(y), -1))
        matrices = 3 if _converges(algorithm) else 5
        require_host_memory("Training", len(self._x), lambda rows: matrices * rows**2)
        self._root_counts = np.sqrt(counts)[:, None]
        self._groups = row_groups(x) if len(self._x) < len(x) else np.arange(len(x))
        self._y = self._root_counts * targets
        prior = kernels(net, self._x)
        if len(self._x) < len(x):
            for kernel in (prior.nngp, prior.ntk):
                kernel *= self._root_counts
                kernel *= self._root_counts.T
        # K is its lower triangle, with half the diagonal, plus the transpose of that.
        self._half_nngp = prior.nngp
        self._half_nngp[np.diag_indices(len(self._x))] /= 2
        self._gain = _gain(prior.ntk, algorithm, ridge)

    def weights(self, x_test: Floats) -> Floats:
        """(test rows, rows): training moves the output there by these times y - f(0)."""
        weights = self._gain(self._root_counts * kernels(self.net, self._x, x_test).ntk)
        return (weights / self._root_counts)[self._groups].T

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        cross = kernels(self.net, self._x, x_test)
        weights = self._gain(self._root_counts * cross.ntk)
        # The variance is K_xx + 2 w.half, and the covariance is made of the same two factors.
        half = (
            blas.dtrmm(1.0, self._half_nngp.T, weights, lower=True) - self._root_counts * cross.nngp
        )
        variance = kernel_diagonals(self.net, x_test).nngp + 2 * np.sum(weights * half, axis=0)
        joint = None
        if covariance:
            joint = kernels(self.net, x_test).nngp + weights.T @ half + half.T @ weights
        # At a training row the terms cancel, and rounding may leave them just below zero.
        return Moments(weights.T @ self._y, np.maximum(variance, 0)[:, None], joint)


class _SpectralGain:
    """g(H) columns, for a gain that is given on H's eigenvalues."""

    def __init__(self, vectors: Floats, gains: Floats) -> None:
        self._vectors, self._gains = vectors, gains

    def __call__(self, columns: Floats) -> Floats:
        return self._vectors @ (self._gains[:, None] * (self._vectors.T @ columns))


def _gain(ntk: Floats, algorithm: Algorithm, ridge: float) -> Callable[[Floats], Floats]:
    """The map from columns to g(H + ridge) columns. It may overwrite `ntk`."""
    if _converges(algorithm):
        if isinstance(algorithm, GradientDescent):
            require_stable(algorithm.rate, _largest_eigenvalue(ntk) + ridge)
        return KernelSolver(ntk, ridge, overwrite=True).solve
    eigenvalues, vectors = spectrum(ntk)
    eigenvalues += ridge
    if isinstance(algorithm, GradientFlow):
        return _SpectralGain(vectors, flow_gain(eigenvalues, algorithm.time))
    assert isinstance(algorithm, GradientDescent) and algorithm.steps is not None
    require_stable(algorithm.rate, eigenvalues[-1])
    return _SpectralGain(vectors, descent_gain(eigenvalues, algorithm.rate, algorithm.steps))


def _converges(algorithm: Algorithm) -> bool:
    if isinstance(algorithm, GradientFlow):
        return algorithm.time == math.inf
    return not isinstance(algorithm, GradientDescent) or algorithm.steps is None


def _largest_eigenvalue(kernel: Floats) -> float:
    if len(kernel) < 200 or not kernel.any():
        return float(np.linalg.eigvalsh(kernel)[-1])
    from scipy.sparse.linalg import eigsh  # Lanczos: far cheaper than the whole spectrum

    start = np.random.default_rng(0).standard_normal(len(kernel))
    return float(eigsh(kernel, 1, which="LA", v0=start, return_eigenvectors=False)[0])


def _positive(eigenvalues: Floats) -> Floats:
    return np.where(eigenvalues > 0, eigenvalues, 1.0)
