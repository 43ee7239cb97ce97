"""The parts of the first-order sums that need no sampling.

Each is built from one known matrix B over all rows: it adds linear B + quadratic B M B to Sig, and
coupling_cd B - quadratic (B alpha_c)(B alpha_d)^T to U_cd.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from widthwise.bayes.first_order.contractions import across_outputs, sandwich, second_moment
from widthwise.core.arrays import Floats
from widthwise.core.linalg import KernelSolver, overlap
from widthwise.prior.response import Response


class Process(NamedTuple):
    """The Gaussian process that we expand about: M as a solver and as a matrix, and alpha = M y."""

    train: Response
    solver: KernelSolver
    precision: Floats
    alpha: Floats

    def fits_and_tilt(self, matrix: Floats) -> tuple[Floats, float]:
        """alpha_c.B alpha_d, and twice the slope of the log likelihood along B."""
        fits = self.alpha.T @ matrix @ self.alpha
        return fits, float(np.trace(fits) - len(fits) * np.vdot(self.precision, matrix))


class ExactTerm:
    """One such part; `pick` finds B in a response.

    Attributes:
        mean_change: Its Sig alpha on the training rows.
        log_evidence: Its change in log evidence: `evidence`, and the share of `quadratic`.
    """

    def __init__(
        self,
        process: Process,
        pick: Callable[[Response], Floats],
        evidence: float,
        linear: float,
        quadratic: float = 0.0,
        coupling: Floats | float = 0.0,
    ) -> None:
        train, self._solver, precision, self._alpha = process
        self._pick, self._matrix, self._quadratic = pick, pick(train).copy(), quadratic
        self._identity = np.eye(self._alpha.shape[1])
        self._coupling = linear * self._identity + coupling
        moved = self._matrix @ self._alpha
        solved = self._solver.solve(moved)
        self._coefficients = linear * self._alpha + quadratic * solved  # Sig alpha is B times this
        self.mean_change, self.log_evidence = self._matrix @ self._coefficients, evidence
        if quadratic:
            weighted = precision @ self._matrix
            square = len(self._identity) * np.vdot(weighted, weighted.T)
            self.log_evidence -= quadratic * float(square / 4 - np.vdot(moved, solved) / 2)

    def mean_at(self, r: Floats, cross: Response) -> Floats:
        """r.Sig alpha at test rows."""
        return r.T @ self.mean_change + self._pick(cross).T @ self._coefficients

    def variance_at(
        self, r: Floats, cross: Response | None = None, own: Response | None = None
    ) -> Floats:
        """r.(Sig + U) r at test rows; without responses, for an r within the training rows."""
        between = 0 * r if cross is None else self._pick(cross)
        among = 0 * r[0] if own is None else self._pick(own)
        variance = across_outputs(sandwich(self._matrix, between, among, r), self._coupling)
        if not self._quadratic:
            return variance
        joint, applied = among.ndim == 2, self._matrix @ r + between
        white, moved = self._solver.whiten(applied), self._alpha.T @ applied
        shared = across_outputs(overlap(white, white, joint), self._identity)
        return variance + self._quadratic * (shared - second_moment(np.ones(1), moved[None], joint))


def mean_shift(process: Process) -> ExactTerm:
    """The 1/width shift of the kernel's mean."""
    _, tilt = process.fits_and_tilt(process.train.nngp_shift)
    return ExactTerm(process, attrgetter("nngp_shift"), tilt / 2, linear=1.0)


def last_layer_means(process: Process) -> ExactTerm:
    """What `last_layer` leaves out by sampling only covariances, with B the mean of p p^T."""
    mean, width = _last_mean(process.train), process.train.layers[-1].width
    (fits, _), trace = process.fits_and_tilt(mean), float(np.vdot(process.precision, mean))
    evidence = trace * (len(fits) * trace / 4 - np.trace(fits) / 2) / width
    return ExactTerm(process, _last_mean, evidence, -trace / width, 1 / width, fits / width)


def without_scale(process: Process, variance: float) -> ExactTerm:
    """Minus the first-order effect of multiplying the kernel by a scale with this `variance`."""
    _, tilt = process.fits_and_tilt(process.train.nngp)
    evidence = -variance * tilt**2 / 8
    return ExactTerm(process, attrgetter("nngp"), evidence, -variance * tilt / 2, variance)


def _last_mean(response: Response) -> Floats:
    return response.layers[-1].mean_phi
