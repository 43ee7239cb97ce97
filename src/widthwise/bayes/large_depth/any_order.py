"""Any order in 1/width, exactly, for a few rows: the generator acts on Taylor polynomials.

The variables are the entries of D, the change in the kernel of the training rows and of the test
rows at hand. The generator has two derivatives, so order k reads the degrees up to 2k. With
M(D) = (I + M D)^-1 M and alpha(D) likewise, the polynomials are the likelihood's ratio Z, which has
dZ = Z tr(dD (alpha(D) alpha(D)^T - outputs M(D))) / 2, and Z times the changes in

    mean = r.D alpha(D)        covariance = r.D r' - r.D M(D) D r'
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import comb

from widthwise.bayes.large_depth.diffusion import Changes
from widthwise.bayes.large_depth.evidence import FeatureProcess
from widthwise.bayes.large_depth.wick import Probes
from widthwise.core.arrays import Floats


class AnyOrder:
    """The series of the evidence and of the posterior, to the order of `strengths`.

    Attributes:
        evidence: The change in the log evidence at each order from the second on.
    """

    def __init__(self, process: FeatureProcess, strengths: list[Floats]) -> None:
        self._process, self._strengths = process, strengths
        likelihood = _Likelihood(process, process.features[:0], strengths)
        self._ratio = likelihood.average(likelihood.ratio)
        orders = np.arange(len(self._ratio))
        self.evidence = self._normalised(orders * self._ratio)[2:] / orders[2:]  # (log Z)' = Z' / Z

    def changes(self, probes: Probes) -> Changes:
        """Those of the mean and the variance."""
        diagonal = [(o, o) for o in range(self._process.outputs)]
        series = [self._series(probes, [row], diagonal) for row in range(len(probes.own))]
        return Changes(*np.transpose(series, (1, 3, 0, 2))[:, 2:])

    def covariance(self, probes: Probes) -> Floats:
        """The change in covariance, shaped (probes, outputs, probes, outputs)."""
        count, outputs = len(probes.own), self._process.outputs
        joint = np.empty((count, outputs, count, outputs))
        for s, t in itertools.combinations_with_replacement(range(count), 2):
            _, series = self._series(probes, sorted({s, t}), list(np.ndindex(outputs, outputs)))
            joint[s, :, t] = series[:, 2:].sum(axis=1).reshape(outputs, outputs)
            joint[t, :, s] = joint[s, :, t].T
        return joint

    def _series(
        self, probes: Probes, rows: list[int], pairs: Sequence[tuple[int, ...]]
    ) -> tuple[Floats, Floats]:
        """Of the means at the first of these probes, and of their covariances with the last."""
        present = probes.own[rows].any(axis=1)
        likelihood = _Likelihood(self._process, probes.own[rows][present], self._strengths)
        r = np.hstack([probes.coefficients[rows], np.eye(len(rows))[:, present]]) @ likelihood.basis
        alphas, ratio = likelihood.alphas, likelihood.ratio
        shifts = [[likelihood.times_form(each, alpha, ratio) for alpha in alphas] for each in r]
        means = [[self._normalised(likelihood.average(each)) for each in row] for row in shifts]
        within, covariances = likelihood.times_form(r[0], r[-1], ratio), []
        for o, p in pairs:
            moment = likelihood.times_form(r[-1], alphas[p], shifts[0][o]) + (o == p) * within
            square = np.convolve(means[0][o], means[-1][p])[: len(self._ratio)]
            covariances.append(self._normalised(likelihood.average(moment)) - square)
        return np.array(means[0]), np.array(covariances)

    def _normalised(self, series: Floats) -> Floats:
        """The series divided by that of E Z."""
        for k in range(1, len(series)):
            series[k] -= series[:k] @ self._ratio[k:0:-1]
        return series


class _Likelihood:
    """Polynomials in D, as coefficients in order of degree.

    In an array of them the monomials come after the axes of rows. The kernel changes by
    `basis` D `basis`^T.
    """

    def __init__(self, process: FeatureProcess, test: Floats, strengths: list[Floats]) -> None:
        features = np.vstack([process.features, test])
        if strengths[0][1:].any():
            self.basis, self._kernel = np.eye(len(features)), features @ features.T
        else:  # B_0 is the same in any basis, and in this one nothing large cancels
            self.basis = np.linalg.qr(features.T).R.T
            self._kernel = np.eye(self.basis.shape[1])
        self._rows, self._strengths, self._degree = len(self._kernel), strengths, 2 * len(strengths)
        train = self.basis[: len(process.features)]
        self._precision = train.T @ process.solver.solve(train)
        self.alphas = process.weights.T @ train
        self._sizes, self._raised, self._slopes = _monomials(self._rows, self._degree)

        # Degree by degree: half = Z alpha(D) alpha^T, and slope is twice the gradient of Z.
        self.ratio = np.ones(1)
        outer, shrink = self.alphas.T @ self.alphas, process.outputs * self._precision
        half = slope = np.zeros((self._rows, self._rows, 0))
        for degree in range(self._degree):
            half = outer[..., None] * self.ratio - self._pulled(half, degree)
            source = half.swapaxes(0, 1) - shrink[..., None] * self.ratio
            slope = source - self._pulled(slope, degree)
            top = self._traced(slope, degree + 1)[self._sizes[degree] :]
            self.ratio = np.concatenate([self.ratio, top / (2 * degree + 2)])

    def times_form(self, left: Floats, right: Floats, polynomial: Floats) -> Floats:
        """The polynomial times left.D (I + M D)^-1 right."""
        column = np.zeros((self._rows, 1, 0))
        for degree, size in enumerate(self._sizes[:-1]):
            column = right[:, None, None] * polynomial[:size] - self._pulled(column, degree)
        return self._traced(left[:, None] * column, self._degree)

    def average(self, polynomial: Floats) -> Floats:
        """Its expectation, order by order."""
        words, series = polynomial[:, None], [polynomial[0]]
        for order, strengths in enumerate(self._strengths, 1):
            words = self._generated(words, self._degree - 2 * order)
            series.append(words[0] @ strengths)
        return np.array(series)

    def _generated(self, words: Floats, degree: int) -> Floats:
        """B_0, B_1 and B_2 of each column, to this degree. With g the gradient and H the Hessian:

        B_0 = K_ac K_bd H_abcd
        B_1 = 4 K_ab K_ac K_ad H_abcd + 4 K_aa K_ab g_ab
        B_2 = 4 K_ab K_cd K_ac^2 H_abcd + (6 K_aa^2 K_ab + 2 K_ab^3) g_ab
        """

        def times_k(values: Floats) -> Floats:
            """On the first two axes. A third axis of rows goes last."""
            kernel = np.expand_dims(self._kernel, tuple(range(2, values.ndim)))
            return self._add_d(kernel * values, values, degree)

        gradient = self._gradient(words, degree + 1)
        by_c = []
        for c in range(self._rows):
            hessian = self._gradient(np.moveaxis(gradient[c], 0, -1), degree)  # a, b, .., d
            swapped = times_k(hessian.swapaxes(0, -1)).sum(axis=(0, 1))  # .., a
            scaled = np.moveaxis(times_k(hessian).sum(axis=1), -1, 1)  # a, d, ..
            by_c.append((np.moveaxis(swapped, -1, 0), times_k(scaled).sum(axis=1), scaled))
        swapped, odd, scaled = map(np.array, zip(*by_c, strict=True))
        even = np.moveaxis(times_k(np.moveaxis(scaled, 1, -1)).sum(axis=1), -1, 1)
        pushed = times_k(gradient[:, :, : self._sizes[degree]])
        loops = np.eye(self._rows)[..., None, None] * pushed.sum(axis=1)
        terms = swapped, 4 * (odd + loops), times_k(4 * even + 6 * loops + 2 * pushed)
        totals = [times_k(term).sum(axis=(0, 1)) for term in terms]
        return np.stack(totals, axis=-1).reshape(self._sizes[degree], -1)

    def _gradient(self, values: Floats, degree: int) -> Floats:
        """In two new leading axes, of an array whose first axis is the monomials."""
        size = self._sizes[degree]
        gradient = values[self._raised[..., :size]]
        gradient *= np.expand_dims(self._slopes[..., :size], tuple(range(3, gradient.ndim)))
        return gradient

    def _add_d(self, total: Floats, values: Floats, degree: int) -> Floats:
        """Add D_ab values_ab, cut at this degree, to total_ab."""
        size = self._sizes[degree - 1] if degree else 0
        for a, b in np.ndindex(self._rows, self._rows):
            total[a, b, self._raised[a, b, :size]] += values[a, b, :size]
        return total

    def _traced(self, matrix: Floats, degree: int) -> Floats:
        """The sum of D_ab matrix_ab, which has this degree."""
        places = self._raised[..., : matrix.shape[2]]
        return np.asarray(np.bincount(places.ravel(), matrix.ravel(), self._sizes[degree]), float)

    def _pulled(self, matrix: Floats, degree: int) -> Floats:
        """M D matrix, cut at this degree."""
        product = np.zeros((self._rows, matrix.shape[1], self._sizes[degree]))
        for a, b in np.ndindex(self._rows, self._rows):
            product[a][:, self._raised[a, b, : matrix.shape[2]]] += matrix[b]
        return np.tensordot(self._precision, product, 1)


@functools.lru_cache(4)
def _monomials(rows: int, degree: int) -> tuple[list[int], np.ndarray, Floats]:
    """How many there are up to each degree; then, by row, row and monomial m under the top degree,
    the place of m D_ab, and the factor in its derivative along a symmetric matrix.

    With s_j the sum of its first j exponents, a monomial's place is sum_j C(s_j + j - 1, j).
    """
    count = rows * (rows + 1) // 2
    sums = np.array([*itertools.combinations_with_replacement(range(degree), count)])
    j, totals = np.arange(1, count + 1), np.arange(degree + 1)[:, None]
    shares = np.rint(comb(totals + j - 1, j)).astype(int)
    sums = sums[np.argsort(shares[sums, j - 1].sum(axis=1))]
    moves = shares[sums + 1, j - 1] - shares[sums, j - 1]
    raised = np.arange(len(sums)) + np.cumsum(moves[:, ::-1], axis=1).T[::-1]
    exponents = np.diff(sums, prepend=0).T
    variable = np.zeros((rows, rows), int)
    variable[np.triu_indices(rows)] = range(count)
    variable = np.maximum(variable, variable.T)
    slopes = (exponents[variable] + 1) * (1 + np.eye(rows))[..., None] / 2
    return [math.comb(count + each, each) for each in range(degree + 1)], raised[variable], slopes
