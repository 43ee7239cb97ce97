"""First-order corrections to the predictive cumulants of a deep shaped network.

The notation is that of `evidence`. A source J at test row s turns alpha into
alpha + J r, with r = e_s - M K e_s, so each cumulant is a derivative of the evidence. With D = dK
and t = alpha.D alpha - n tr(M D):

    Sig          = E[D] + E[t D] / 2 - E[D M D]
    d mean       = r.Sig alpha
    d covariance = r.Sig r' + Cov(r.D alpha, r'.D alpha)        the first term within one output
    third        = 3 Cov(r.D alpha, r.D r)                      fourth = 3 Var(r.D r)

`dot` says which rows of two stacks meet: `every_pair` for a covariance, else `row_by_row`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from widthwise.bayes.large_depth.evidence import FeatureProcess
from widthwise.core.arrays import Floats
from widthwise.prior.shaped.features import Strengths

Dot = Callable[[Floats, Floats], Floats]


def every_pair(left: Floats, right: Floats) -> Floats:
    return left @ right.T


def row_by_row(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right)[:, None]


class Probes(NamedTuple):
    """A stack of vectors r: 1 at a test row of their own, and coefficients on the training rows.

    Attributes:
        own: The features of that test row, or zeros if there is none.
        kernel: Its kernel k with the training rows.
        solved: M k.
        coefficients: The part of r on the training rows.
        total: The features, summed with the weights r.
        image: K r on the training rows.
    """

    own: Floats
    kernel: Floats
    solved: Floats
    coefficients: Floats
    total: Floats
    image: Floats


class Form(NamedTuple):
    """A stack of random numbers u.D v = u.w v + b sum_c z_c w_cc, where z = u * K v + v * K u.

    Attributes:
        probes: u.
        total, image: Those of v.
        loops, own_loop: z on the training rows, and at the test row.
        spread: K^2 z on the training rows, with their own part of z halved.
    """

    probes: Probes
    total: Floats
    image: Floats
    loops: Floats
    own_loop: Floats
    spread: Floats


class Contractions:
    """The averages over dK, at O(rows^2) for each probe and output.

    Sig = K Y K - lam0 tr(G) K + K * (mu_a + mu_b) + 2 lam2 [K^2 * (K - S) - 2 sym (K^2 * K M) K]
    Y   = lam0 (alpha alpha^T - (n + 1) M) + 2 lam1 diag(h - 2 G_aa) - 2 lam2 K^2 * M
    mu  = m + lam1 (|f|^2 - (n + 2) S_aa) + 2 lam2 K^2 h
    """

    def __init__(self, process: FeatureProcess, strengths: Strengths) -> None:
        self._process, self._strengths = process, strengths
        lam0, lam1, lam2 = strengths
        self._core = -2 * lam2 * process.kernel_squared - lam0 * (process.outputs + 1)
        self._core *= process.precision
        self._core += (lam0 * process.weights) @ process.weights.T
        self._core[np.diag_indices_from(self._core)] += (
            2 * lam1 * (process.tension - 2 * np.diag(process.smoother))
        )
        self._squared_smoother = process.kernel_squared * process.smoother
        self._growth = self._mu(process.features, process.kernel_squared, process.explained)
        self._weights = self.combinations(process.weights.T)

    def residuals(self, test_features: Floats) -> Probes:
        """The probes r = e_s - M K e_s of test rows."""
        process = self._process
        kernel = test_features @ process.features.T
        solved = process.solver.solve(kernel.T).T
        total = test_features - solved @ process.features
        return Probes(test_features, kernel, solved, -solved, total, process.noise * solved)

    def combinations(self, coefficients: Floats) -> Probes:
        """Probes that lie on the training rows alone."""
        total = coefficients @ self._process.features
        image, nothing = total @ self._process.features.T, np.zeros_like(coefficients)
        return Probes(np.zeros_like(total), nothing, nothing, coefficients, total, image)

    def mean(self, probes: Probes) -> Floats:
        """r.Sig alpha, shaped (probes, outputs)."""
        return self._half_sig(probes, self._weights, every_pair) + (
            self._half_sig(self._weights, probes, every_pair).T
        )

    def variance(self, probes: Probes) -> Floats:
        """The change in variance, shaped (probes, outputs)."""
        spreads = [self._half_cov(form, form, row_by_row) for form in self._mean_forms(probes)]
        return 2 * (self._half_sig(probes, probes, row_by_row) + np.hstack(spreads))

    def covariance(self, probes: Probes) -> Floats:
        """The change in covariance, shaped (probes, outputs, probes, outputs)."""
        forms, shared = list(self._mean_forms(probes)), self._half_sig(probes, probes, every_pair)
        half = np.empty((len(shared), len(forms)) * 2)
        for one, other in np.ndindex(len(forms), len(forms)):
            half[:, one, :, other] = self._half_cov(forms[one], forms[other], every_pair)
            half[:, one, :, other] += shared * (one == other)
        return half + half.transpose(2, 3, 0, 1)

    def higher_cumulants(self, probes: Probes) -> tuple[Floats, Floats]:
        """The third and fourth cumulants, each shaped (probes, outputs)."""
        square = self._form(probes, probes.total, probes.image, probes.coefficients, twice=True)
        third = np.hstack(
            [
                self._half_cov(form, square, row_by_row) + self._half_cov(square, form, row_by_row)
                for form in self._mean_forms(probes)
            ]
        )
        fourth = 2 * self._half_cov(square, square, row_by_row)
        return 3 * third, np.broadcast_to(3 * fourth, third.shape)

    def _mu(self, features: Floats, kernel_squared: Floats, explained: Floats) -> Floats:
        process, (_, lam1, lam2) = self._process, self._strengths
        fitted = features @ process.theta
        return (
            self._strengths.self_shift(np.vecdot(features, features))
            + lam1 * (np.vecdot(fitted, fitted) - (process.outputs + 2) * explained)
            + 2 * lam2 * kernel_squared @ process.tension
        )

    def _half_sig(self, u: Probes, v: Probes, dot: Dot) -> Floats:
        """u.Sig v is this plus the same with u and v exchanged."""
        process, (lam0, _, lam2) = self._process, self._strengths
        squared = u.kernel**2
        own_growth = self._mu(u.own, squared, np.vecdot(u.kernel, u.solved))[:, None]
        direct, indirect = squared * u.solved, u.coefficients @ self._squared_smoother
        between = dot(u.own, v.own)
        onto_image = u.image @ self._core / 2 + self._growth * u.coefficients
        return (
            dot(own_growth * u.own - lam0 * np.trace(process.smoother) / 2 * u.total, v.total)
            + dot(onto_image - 2 * lam2 * (direct + indirect), v.image)
            + lam2 * process.noise * dot(2 * direct + indirect, v.coefficients)
            + lam2 * between**2 * (between - dot(u.kernel, v.solved))
        )

    def _mean_forms(self, probes: Probes) -> Iterator[Form]:
        """r.D alpha, for each output."""
        weights = self._weights
        for total, image, alpha in zip(
            weights.total, weights.image, weights.coefficients, strict=True
        ):
            yield self._form(probes, np.broadcast_to(total, probes.total.shape), image, alpha)

    def _form(
        self, u: Probes, total: Floats, image: Floats, coefficients: Floats, twice: bool = False
    ) -> Form:
        """u.D v from the parts of v; `twice` says that v has u's test row too."""
        loops = u.coefficients * image + coefficients * u.image
        own_loop = (1 + twice) * row_by_row(u.own, total)
        spread = loops @ self._process.kernel_squared / 2 + own_loop * u.kernel**2
        return Form(u, total, image, loops, own_loop, spread)

    def _half_cov(self, a: Form, b: Form, dot: Dot) -> Floats:
        """Cov(a, b) is this plus the same with a and b exchanged."""
        lam0, lam1, lam2 = self._strengths
        u, v = a.probes, b.probes
        wishart = dot(u.total, v.total) * dot(a.total, b.total)
        wishart += dot(u.total, b.total) * dot(a.total, v.total)
        return (
            lam0 / 2 * wishart
            + dot(2 * lam1 * u.image * a.image + 2 * lam2 * a.spread, b.loops)
            + 2 * lam1 * a.own_loop * dot(u.own, v.total) * dot(u.own, b.total)
            + lam2 * dot(a.own_loop, b.own_loop) * dot(u.own, v.own) ** 2
        )
