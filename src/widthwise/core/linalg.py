"""Solves with a kernel matrix, which is often singular or nearly so.

Factorisations call LAPACK through SciPy: it works in place and needs no compilation for a new size.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from widthwise.core.arrays import Floats

_EPS = float(np.finfo(np.float64).eps)
# The fastest eigensolver counts its workspace, 1 + 6 rows + 2 rows^2, in 32 bits.
_MOST_EVD_ROWS = 32_766


class KernelSolver:
    """C = kernel + noise I as F F^T, on the span that float64 can resolve.

    Outside that span a solve is the least-squares one, so `inverse` is the pseudo-inverse.

    Attributes:
        rank: The dimension of the span.
        log_det: The log of the product of C's eigenvalues there.
    """

    def __init__(
        self, kernel: Floats, noise: float | Floats = 0.0, *, overwrite: bool = False
    ) -> None:
        """Factorise; with `overwrite`, in the memory of `kernel`. Each row may have its `noise`."""
        self.size, self.noise = len(kernel), float(np.min(noise))
        # The transpose of a symmetric matrix is the same matrix, in the order that LAPACK wants.
        matrix = (kernel if overwrite else kernel.copy()).T
        matrix[np.diag_indices(self.size)] += noise
        self._order: np.ndarray | slice = slice(None)
        self._basis: Floats | None = None
        if self.noise > 1e-10 * np.trace(matrix):
            self._factor = scipy.linalg.cholesky(matrix, True, True, check_finite=False)
        else:
            self._factorise_with_pivots(matrix)
        self.rank = len(self._factor)
        self.log_det = 2 * float(np.log(np.abs(np.diag(self._factor))).sum())

    def _factorise_with_pivots(self, matrix: Floats) -> None:
        # With a unit diagonal, a short row is not mistaken for a dependent one.
        scale = np.sqrt(np.diag(matrix))
        divisor = np.where(scale > 0, scale, 1.0)
        matrix /= divisor
        matrix /= divisor[:, None]
        tolerance = 4 * _EPS * max(self.size, 64)
        factor, pivots, rank, _ = lapack.dpstrf(matrix, tolerance, lower=True, overwrite_a=True)
        self._order = pivots - 1
        factor = factor[:, :rank]
        for column in range(1, rank):
            factor[:column, column] = 0.0
        factor *= scale[self._order, None]
        if rank == self.size:
            self._factor = factor
        else:
            # Reversed columns turn QR's upper triangle into the lower one that the solves use.
            basis, upper = scipy.linalg.qr(factor[:, ::-1], mode="economic", check_finite=False)
            self._basis, self._factor = basis[:, ::-1].copy(), upper[::-1, ::-1].copy()

    def whiten(self, columns: Floats) -> Floats:
        """F^-1 columns, of length `rank`: whiten(a).T @ whiten(b) is a^T C^-1 b."""
        columns = columns[self._order]
        if self._basis is not None:
            columns = self._basis.T @ columns
        return scipy.linalg.solve_triangular(self._factor, columns, lower=True, check_finite=False)

    def unwhiten(self, white: Floats) -> Floats:
        """F^-T white: standard normal columns become draws from Normal(0, C^-1)."""
        columns = scipy.linalg.solve_triangular(
            self._factor, white, trans="T", lower=True, check_finite=False
        )
        if self._basis is not None:
            columns = self._basis @ columns
        restored = np.empty_like(columns)
        restored[self._order] = columns
        return restored

    def solve(self, columns: Floats) -> Floats:
        """C^-1 columns."""
        return self.unwhiten(self.whiten(columns))

    def inverse(self) -> Floats:
        """C^-1 as a matrix."""
        root = self.whiten(np.eye(self.size))
        return root.T @ root

    def upper_inverse(self) -> Floats:
        """The upper triangle of C^-1, for a quarter of the work. It uses up the factor."""
        if not isinstance(self._order, slice):
            return self.inverse()
        return lapack.dpotri(self._factor, lower=True, overwrite_c=True)[0].T

    def log_density(self, y: Floats) -> float:
        """Log of Normal(0, C) at `y`, summed over columns; without noise, within the span."""
        outputs = y[0].size
        total = np.sum(self.whiten(y) ** 2) + outputs * (
            self.log_det + self.rank * math.log(2 * math.pi)
        )
        if self._basis is not None and self.noise > 0:
            # The noise was lost in rounding beside the kernel, but outside the span it is all of C.
            outside = y[self._order] - self._basis @ (self._basis.T @ y[self._order])
            total += np.sum(outside**2) / self.noise
            total += outputs * (self.size - self.rank) * math.log(2 * math.pi * self.noise)
        return -float(total) / 2


def overlap(left: Any, right: Any, joint: bool) -> Any:
    """left^T right, or its diagonal; for stacks of NumPy or JAX matrices."""
    return left.mT @ right if joint else (left * right).sum(axis=-2)


def spectrum(kernel: Floats, *, overwrite: bool = False) -> tuple[Floats, Floats]:
    """Ascending eigenvalues, exactly 0 where lost in rounding, and their vectors as columns."""
    driver = "evd" if len(kernel) <= _MOST_EVD_ROWS else "evr"
    values, vectors = scipy.linalg.eigh(
        kernel, overwrite_a=overwrite, driver=driver, check_finite=False
    )
    resolved = values > _EPS * max(math.sqrt(len(kernel)), 16) * max(values[-1], 0.0)
    return np.where(resolved, values, 0.0), vectors


def largest_eigenvalue(apply: Callable[[Floats], Floats], size: int, steps: int) -> float:
    """Of a symmetric map, from below, by so many Lanczos steps; NaN if the map overflows."""
    basis, images = np.zeros((0, size)), []
    vector = np.random.default_rng(0).normal(1, 1, size)
    for _ in range(min(steps, size)):
        vector /= np.abs(vector).max()
        for _ in range(2):  # once is not enough in floating point
            vector -= basis @ vector @ basis
        if (length := np.linalg.norm(vector)) < 1e-10:
            break
        basis = np.vstack([basis, vector / length])
        images.append(apply(basis[-1]))
        if not np.isfinite(vector := np.array(images[-1], np.float64)).all():
            return math.nan
        if not vector.any():
            break
    return float(np.linalg.eigvalsh(basis @ np.transpose(images))[-1])


def principal_root(kernel: Floats) -> Floats:
    """R with R R^T = `kernel`, and orthogonal columns, longest first; none is zero."""
    values, vectors = spectrum(kernel)
    return (vectors * np.sqrt(values))[:, values > 0][:, ::-1]


def with_variances(covariance: Floats, variance: Floats) -> Floats:
    """A covariance that was estimated apart, made semi-definite and given these variances."""
    root = principal_root(covariance.reshape(variance.size, -1))
    lengths = np.linalg.norm(root, axis=1)
    root *= (np.sqrt(np.maximum(variance.ravel(), 0)) / np.where(lengths > 0, lengths, 1))[:, None]
    return (root @ root.T).reshape(variance.shape * 2)
