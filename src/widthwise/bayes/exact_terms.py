"""The parts of the first-order sums that need no sampling.

Each is built from one known matrix B over all rows: it adds linear B + quadratic B M B to Sig, and
coupling_cd B - quadratic (B alpha_c)(B alpha_d)^T to U_cd.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from widthwise.bayes.contractions import across_outputs, overlap, sandwich, second_moment
from widthwise.core.arrays import Floats
from widthwise.core.linalg import KernelSolver
from widthwise.prior.response import Response


class Changes(NamedTuple):
    """Changes in the mean, and in the variance or the joint covariance."""

    mean: Floats
    spread: Floats


class ExactTerm:
    """One such part; `pick` finds B in a response.

    Attributes:
        fits, trace: alpha_c.B alpha_d and tr(M B), from which callers set the coefficients.
    """

    def __init__(
        self,
        pick: Callable[[Response], Floats],
        train: Response,
        solver: KernelSolver,
        alpha: Floats,
    ) -> None:
        self._pick, self._train, self._solver, self._alpha = pick, pick(train), solver, alpha
        self._white = solver.whiten(self._train @ alpha)
        self.fits = alpha.T @ self._train @ alpha
        white = solver.whiten(solver.whiten(self._train).T)
        self.trace, self._square = float(np.trace(white)), float(np.vdot(white, white))

    def weighted(
        self, linear: float, quadratic: float, coupling: Floats, evidence: float
    ) -> "ExactTerm":
        """Set the coefficients; `evidence` is the change in log evidence apart from `quadratic`."""
        self._linear, self._quadratic, self._coupling = linear, quadratic, coupling
        curvature = len(self.fits) * self._square / 4 - np.vdot(self._white, self._white) / 2
        self.log_evidence = evidence - quadratic * float(curvature)
        return self

    def at(self, r: Floats, cross: Response | None = None, own: Response | None = None) -> Changes:
        """The changes at test rows; without responses, for an r within the training rows."""
        between = 0 * r if cross is None else self._pick(cross)
        among = 0 * r[0] if own is None else self._pick(own)
        joint, identity = among.ndim == 2, np.eye(len(self.fits))
        applied = self._train @ r + between
        white, moved = self._solver.whiten(applied), self._alpha.T @ applied
        spread = across_outputs(
            sandwich(self._train, between, among, r), self._linear * identity + self._coupling
        ) + self._quadratic * (
            across_outputs(overlap(white, white, joint), identity)
            - second_moment(np.ones(1), moved[None], joint)
        )
        return Changes(self._linear * moved.T + self._quadratic * white.T @ self._white, spread)


def mean_shift(train: Response, solver: KernelSolver, alpha: Floats) -> ExactTerm:
    """The 1/width shift of the kernel's mean."""
    term = ExactTerm(attrgetter("nngp_shift"), train, solver, alpha)
    return term.weighted(1.0, 0.0, 0 * term.fits, _tilt(term) / 2)


def last_layer_means(train: Response, solver: KernelSolver, alpha: Floats) -> ExactTerm:
    """What `last_layer` leaves out by sampling only covariances, with B the mean of p p^T."""
    term, width = ExactTerm(_last_mean, train, solver, alpha), train.layers[-1].width
    evidence = term.trace * (len(term.fits) * term.trace / 4 - np.trace(term.fits) / 2)
    return term.weighted(-term.trace / width, 1 / width, term.fits / width, evidence / width)


def without_scale(
    train: Response, solver: KernelSolver, alpha: Floats, variance: float
) -> ExactTerm:
    """Minus the first-order effect of multiplying the kernel by a scale with this `variance`."""
    term = ExactTerm(attrgetter("nngp"), train, solver, alpha)
    tilt = _tilt(term)
    return term.weighted(-variance * tilt / 2, variance, 0 * term.fits, -variance * tilt**2 / 8)


def _tilt(term: ExactTerm) -> float:
    """Twice the slope of the log likelihood along B."""
    return float(np.trace(term.fits)) - len(term.fits) * term.trace


def _last_mean(response: Response) -> Floats:
    return response.layers[-1].mean_phi
