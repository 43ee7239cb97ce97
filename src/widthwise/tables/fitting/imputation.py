"""Standardise inputs, and fill their gaps from the other columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.repeats import row_groups
from widthwise.tables.fitting.standardising import Scaler

COMPLETIONS = 16  # evenly spaced quantiles keep 96% of a Gaussian's standard deviation
_DONORS = 512
_ROUNDS = 3  # of imputing, and measuring the correlations again
_LEAST_RIDGE = 1e-3


@dataclass(frozen=True)
class Inputs:
    """The training inputs, and a Gaussian model of how their columns go together.

    Attributes:
        rows: The standardised training rows, with NaN for gaps.
        basis: The model's precision is proportional to I - basis basis^T.
    """

    scaler: Scaler
    rows: Floats
    basis: Floats

    @classmethod
    def of(cls, x: Floats) -> Self:
        scaler = Scaler.of(x)
        rows = np.where(np.isnan(x) & (scaler.scale > 0), np.nan, scaler.apply(x))
        inputs, sample = cls(scaler, rows, np.zeros((x.shape[1], 0))), rows[: 4 * _DONORS]
        # The ridge keeps the regression of one column on all the others from fitting by chance.
        ridge = _LEAST_RIDGE + (2 * x.shape[1] / len(sample)) ** 2
        for _ in range(_ROUNDS if np.isnan(sample).any() else 1):
            _, values, vectors = np.linalg.svd(inputs.filled(sample), full_matrices=False)
            shares = values**2 / (values**2 + ridge * len(sample))
            inputs = cls(scaler, rows, vectors.T * np.sqrt(shares))
        return inputs

    def standardised(self, x: Floats) -> Floats:
        """New rows, with their gaps, and at most one training range beyond either end."""
        low, high = np.nanmin(self.rows, axis=0), np.nanmax(self.rows, axis=0)
        with np.errstate(over="ignore"):
            z = np.clip(self.scaler.apply(x), 2 * low - high, 2 * high - low)
        return np.where(np.isnan(x) & (self.scaler.scale > 0), np.nan, z)

    def filled(self, z: Floats) -> Floats:
        """Standardised rows with each gap's conditional mean."""
        whole = np.nan_to_num(z)
        for rows, gaps in _patterns(z):
            whole[np.ix_(rows, gaps)] = -self._surprise(whole[rows], gaps)
        return whole

    def completions(self, z: Floats) -> Floats:
        """(rows, `COMPLETIONS`, inputs): the gaps' means, plus the errors of those on real rows."""
        whole = np.repeat(self.filled(z)[:, None], COMPLETIONS, axis=1)
        donors, absent = self.filled(self.rows[:_DONORS]), np.isnan(self.rows[:_DONORS])
        for rows, gaps in _patterns(z):
            lacking = absent[:, gaps].sum(axis=1)
            errors = self._surprise(donors[lacking <= np.quantile(lacking, 0.05)], gaps)
            ranks = (np.arange(COMPLETIONS) + 0.5) * len(errors) / COMPLETIONS
            chosen = errors[np.argsort(errors[:, 0], kind="stable")[ranks.astype(int)]]
            whole[np.ix_(rows, np.arange(COMPLETIONS), gaps)] += chosen - chosen.mean(axis=0)
        return whole

    def _surprise(self, whole: Floats, gaps: np.ndarray) -> Floats:
        """These columns of whole rows, less their conditional means given the others."""
        part = self.basis[gaps]
        pulled = whole[:, gaps] - whole @ self.basis @ part.T
        return np.linalg.solve(np.eye(len(gaps)) - part @ part.T, pulled.T).T


def _patterns(z: Floats) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and the columns of each pattern of gaps."""
    gaps = np.isnan(z)
    rows = np.flatnonzero(gaps.any(axis=1))
    numbers = row_groups(gaps[rows])
    for number in np.unique(numbers):
        alike = rows[numbers == number]
        yield alike, np.flatnonzero(gaps[alike[0]])
