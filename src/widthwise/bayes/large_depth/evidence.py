"""The evidence of a deep shaped network: the Gaussian process on its features, and first order.

Notation, with n outputs. Powers of K, and every *, are entry by entry.

    code          formula                       code        formula
    features      X, with K = X X^T             weights     alpha = M y
    precision     M = (K + noise I)^-1          theta       X^T alpha
    smoother      G = M K                       fitted      f = K alpha
    explained     S = K G                       tension     h_a = alpha_a.f_a - n G_aa
"""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import KernelSolver
from widthwise.prior.shaped.features import Strengths

_MATRICES = 9


class FeatureProcess:
    """The Gaussian process with kernel X X^T, given targets of shape (rows, outputs)."""

    def __init__(self, features: Floats, targets: Floats, noise: float) -> None:
        require_host_memory(
            "The large-depth posterior", len(features), lambda rows: _MATRICES * rows**2
        )
        self.features, self.noise, self.outputs = features, noise, targets.shape[1]
        kernel = features @ features.T
        self.variances, self.kernel_squared = np.diag(kernel).copy(), kernel**2
        self.solver = solver = KernelSolver(kernel, noise)
        self.log_evidence = solver.log_density(targets)
        self.precision = solver.inverse()
        self.singular = solver.rank < solver.size
        self.smoother = (
            solver.solve(kernel) if self.singular else np.eye(solver.size) - noise * self.precision
        )
        self.explained = self.variances - noise * np.diag(self.smoother)  # the diagonal of S
        self.weights = solver.solve(targets)
        self.theta = features.T @ self.weights
        self.fitted = features @ self.theta
        self.tension = np.vecdot(self.weights, self.fitted) - self.outputs * np.diag(self.smoother)

    def require_first_order(self, strengths: Strengths) -> None:
        """Refuse if finite width gives the kernel directions that neither it nor the noise has.

        They are those of K^3. Zero, repeated and opposite rows add none, and are fine.
        """
        if not (self.singular and strengths.lam2):
            return
        cubed = self.kernel_squared * (self.features @ self.features.T)
        if np.vdot(self.smoother, cubed) < (1 - 1e-9) * np.trace(cubed):
            rows, features = self.features.shape
            raise OutOfRange(
                f"The {rows:,} training rows, of {features:,} features, are linearly dependent, so "
                f"with a noise of {self.noise:g} the large-depth correction has no finite value: "
                'add noise, or use method="auto".'
            )


class EvidenceTerms(NamedTuple):
    """The first-order change in the log evidence, by the integrals of Proposition 5.2.

    Attributes:
        linear: lam0 I6 / 4, which is all that a deep linear network has.
        shift: -I3, from the mean growth of each feature.
        odd: lam1 I4, which changes sign with psi.
        even: lam2 (I5 - I2), the leading effect of the nonlinearity.
    """

    linear: float
    shift: float
    odd: float
    even: float


def evidence_terms(process: FeatureProcess, strengths: Strengths) -> EvidenceTerms:
    """Propositions 5.1 and 5.2 without a source, for any number of outputs, in O(rows^2).

    I6 = |theta^T theta|^2 - 2 tr G |theta|^2 + n (tr G)^2 + (n + 1) (n tr(G G) - 2 f.M f)
    I3 = -sum m_a h_a
    I4 = sum [alpha_a.f_a |f_a|^2 - (n + 2) (S_aa h_a + G_aa |f_a|^2)]
    I5 - I2 = sum K^2 * [h h^T - M * f f^T + G * (n (G - noise M) + alpha (noise alpha - 2 f)^T)]
    """
    process.require_first_order(strengths)
    n, noise, tension = process.outputs, process.noise, process.tension
    smoother, precision = process.smoother, process.precision
    weights, fitted, gram = process.weights, process.fitted, process.theta.T @ process.theta

    freedom = np.trace(smoother)
    i6 = np.sum(gram**2) - 2 * freedom * np.trace(gram) + n * freedom**2
    i6 += (n + 1) * (n * np.vdot(smoother, smoother) - 2 * np.vdot(fitted, precision @ fitted))

    squares = np.vecdot(fitted, fitted)
    i4 = np.vecdot(weights, fitted) @ squares
    i4 -= (n + 2) * (process.explained @ tension + np.diag(smoother) @ squares)

    squared_smoother = process.kernel_squared * smoother
    i5_less_i2 = (
        tension @ process.kernel_squared @ tension
        - np.vdot(fitted, (process.kernel_squared * precision) @ fitted)
        + n * (np.vdot(squared_smoother, smoother) - noise * np.vdot(squared_smoother, precision))
        + np.vdot(weights, squared_smoother @ (noise * weights - 2 * fitted))
    )
    return EvidenceTerms(
        float(strengths.lam0 * i6 / 4),
        float(strengths.self_shift(process.variances) @ tension),
        float(strengths.lam1 * i4),
        float(strengths.lam2 * i5_less_i2),
    )
