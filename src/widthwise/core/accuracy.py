"""How far an answer is from real networks, and the rows on which that is judged."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.repeats import row_groups

PROBES = 128
_NEIGHBOURS = 10
_LEAST_SHARE = 0.01  # of the median variance: a probe below it all but is a training row


class Error(NamedTuple):
    """The estimated distance from real networks, as a root mean square over rows.

    Attributes:
        mean: The error of the mean, in the real networks' standard deviations.
        variance: The relative error of the variance.
    """

    mean: float
    variance: float

    @property
    def worst(self) -> float:
        """The larger of the two; infinite if either is unknown."""
        return math.inf if math.isnan(self.mean + self.variance) else max(self)

    def plus(self, other: "Error") -> "Error":
        """Together with an independent error."""
        return Error(*map(math.hypot, self, other))

    @classmethod
    def largest(cls, errors: Iterable["Error"]) -> "Error":
        """Each part at its worst."""
        return cls(*np.max([*errors], axis=0).tolist())

    def times(self, factor: float) -> "Error":
        return Error(factor * self.mean, factor * self.variance)

    def __repr__(self) -> str:
        return f"Error(mean={self.mean:.2g}, variance={self.variance:.2g})"


EXACT = Error(0.0, 0.0)
UNKNOWN = Error(math.nan, math.nan)


def informative(variance: Floats) -> np.ndarray:
    """Which probes have enough variance to judge an error by."""
    return variance > _LEAST_SHARE * np.median(variance)


def relative_error(mean: ArrayLike, variance: ArrayLike, reference: ArrayLike) -> Error:
    """The `Error` of these differences, or standard errors, at probes of `reference` variance."""
    mean, variance, reference = np.broadcast_arrays(mean, variance, reference)
    if np.isnan(reference).any():
        return UNKNOWN
    if not (kept := informative(reference)).any():
        return EXACT
    with np.errstate(over="ignore"):
        shares = mean[kept] / np.sqrt(reference[kept]), variance[kept] / reference[kept]
        return Error(*(float(np.sqrt(np.mean(share**2))) for share in shares))


def probe_rows(x: Floats, count: int = PROBES) -> Floats:
    """Stand-ins for test rows, from the training rows alone.

    Each takes its features from a row or from one of that row's neighbours. Where few features
    differ that would give the rows again, so it lies between the two, or a little beyond.
    """
    rng = np.random.default_rng(0)
    rows = x.reshape(len(x), -1)[np.unique(row_groups(x), return_index=True)[1]]
    chosen = rng.permutation(max(len(rows), count))[:count] % len(rows)
    starts = rows[chosen]
    if len(rows) == 1:
        steps = (np.abs(rows).max() or 1.0) * rng.standard_normal(starts.shape)
    else:
        centred = rows - rows.mean(axis=0)
        centred /= np.abs(centred).max() or 1.0
        distances = np.sum(centred**2, axis=1) - 2 * centred[chosen] @ centred.T
        order = np.argsort(distances, axis=1, kind="stable")
        ranks = rng.integers(1, min(_NEIGHBOURS, math.ceil(len(rows) / 3)) + 1, count)
        steps = rows[order[np.arange(count), ranks]] - starts
    differing = np.maximum(np.count_nonzero(steps, axis=1), 1)[:, None]
    along = 0.5 + rng.uniform(-1, 1, (count, 1)) * (differing**-0.5 + differing**-2.0)
    shares = along + rng.choice([-0.5, 0.5], starts.shape) * np.sqrt(1 - 1 / differing)
    return (starts + shares * steps).reshape(count, *x.shape[1:])
