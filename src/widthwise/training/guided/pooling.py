"""A row's moments from a few pairs, and from what the probe rows show of all rows.

All is in units of the row's infinite-width standard deviation. A pair gives

    even = (f+ + f-) / 2 - the infinite-width mean      whose mean is the shift of the mean
    odd  = (f+ - f-) / 2                                which carries most of the variance

A few pairs say little of one row, but rows are much alike. So each row's own estimate is shrunk
towards theirs, as far as the probes show that its departure is noise. With many pairs, or rows that
differ much, it keeps its own.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widthwise.core.accuracy import Error
from widthwise.core.arrays import Floats

_SPLITS = 8
_SPREADS = np.geomspace(1e-3, 10, 160)
# How far rows differ before any is seen: a floor, and a share of the variance that `even` has.
# They and the bounds below were set against `python -m validation.training`.
_PRIOR_SPREAD = 0.02, 0.35
# No row is moved further from its own data, in standard errors. Small variances scatter far down.
_FURTHEST, _FURTHEST_UP = 3.0, 5.0
_LEAST_RATIO = 1e-12


_Chosen = slice | np.ndarray


class Deviations(NamedTuple):
    """Of pairs from infinite width, as (pairs, rows, outputs).

    Attributes:
        twin, twin_variance: `odd` under a frozen kernel, and its variance given the hidden layers.
        shapes: (shapes, rows, outputs), how a shift of the NTK would move the mean.
    """

    even: Floats
    odd: Floats
    twin: Floats
    twin_variance: Floats
    shapes: Floats


class Shrinkage(NamedTuple):
    """The `weight` of a cell's own estimate, its `noise`, and the squared `error` that is left."""

    weight: float
    noise: float
    error: float


class Pooling:
    """What the probes say. A cell is one output at one row.

    The variance over infinite width's is a level, times a factor for the output, times one for the
    cell. The shift of the mean is a sum of the `shapes`, plus a part for the cell.

    Attributes:
        error: Of `moments`, as a root mean square over rows like the probes.
    """

    def __init__(self, probes: Deviations) -> None:
        even, odd, twin = probes[:3]
        lengths = np.linalg.norm(odd, axis=0) * np.linalg.norm(twin, axis=0)
        self._likeness = np.mean(np.sum(odd * twin, axis=0) / (lengths + 1e-300)) ** 2
        self._even_share = np.mean(even.var(axis=0, ddof=1) / self._own(probes)).clip(0, 1)
        self._prior = _PRIOR_SPREAD[0] + _PRIOR_SPREAD[1] * self._even_share
        variance_error = self._pool_variances(probes)
        self.error = Error(math.sqrt(self._pool_means(probes)), math.sqrt(variance_error))

    def moments(self, rows: Deviations) -> tuple[Floats, Floats]:
        """Each cell's shift of the mean, and its variance over infinite width's."""
        ratio, fit = self._ratio(rows), np.tensordot(self._slopes, rows.shapes, 1)
        own = rows.even.mean(axis=0)
        shift = self._trust * fit + self._mean.weight * (own - fit)
        reach = _FURTHEST * np.sqrt((self._mean.noise + self._fit_error) * ratio)
        return np.clip(shift, own - reach, own + reach), ratio

    def _pool_variances(self, probes: Deviations) -> float:
        """Returns the squared error."""
        even, odd, twin, twin_variance, _ = probes
        pairs, own = len(even), self._own(probes)
        each = odd**2 + (even - even.mean(axis=0)) ** 2 * pairs / (pairs - 1)
        # What luck the twins show, the networks have had too.
        luck = (twin**2 - twin_variance) / (twin_variance.mean() + 1e-300)
        luck *= self._likeness * (1 - self._even_share)

        def logs(chosen: _Chosen) -> Floats:
            return np.log(self._own(probes, chosen))

        def of_outputs(chosen: _Chosen) -> Floats:
            return _centred(logs(chosen).mean(axis=0))

        terms = each / own - luck
        outputs = _shrinkage(of_outputs, _centred(terms.mean(axis=1).T).T, 3 * self._prior)
        self._factors = np.exp(outputs.weight * of_outputs(slice(None)))
        self._variance = _shrinkage(lambda chosen: _centred(logs(chosen)), terms, self._prior)
        # The level makes the answers right on average over the probes.
        each /= self._factors * (own / self._factors) ** self._variance.weight
        self._level = float(each.mean() / max(1 + luck.mean(), 0.5)) + _LEAST_RATIO
        level_error = _squared_error(np.mean(each / self._level - luck, axis=(1, 2)))
        return (
            level_error
            + self._variance.error
            + (1 - self._variance.weight) ** 2 * outputs.error
            + self._variance.weight * outputs.noise
        )

    def _pool_means(self, probes: Deviations) -> float:
        """Returns the squared error, in the real networks' variance."""
        spread = np.sqrt(self._ratio(probes))
        even, shapes = (
            (each / spread).reshape(len(each), -1) for each in (probes.even, probes.shapes)
        )
        slopes = np.linalg.lstsq(shapes.T, even.T, rcond=1e-8)[0].T
        fits = slopes @ shapes
        size, self._fit_error = np.mean(fits.mean(axis=0) ** 2), _squared_error(fits)
        self._slopes, self._trust = slopes.mean(axis=0), size / (size + self._fit_error + 1e-300)
        left = even - fits
        self._mean = _shrinkage(lambda chosen: left[chosen].mean(axis=0), left, self._prior)
        return self._fit_error + self._mean.error

    def _ratio(self, rows: Deviations) -> Floats:
        own, deviation = self._own(rows), math.sqrt(self._variance.noise)
        pooled = self._level * self._factors * (own / self._factors) ** self._variance.weight
        return np.clip(
            pooled, own / math.exp(_FURTHEST * deviation), own * math.exp(_FURTHEST_UP * deviation)
        )

    def _own(self, rows: Deviations, chosen: _Chosen = slice(None)) -> Floats:
        """Each cell's variance from the `chosen` pairs alone, less the luck that its twins show."""
        even, odd, twin, twin_variance = (each[chosen] for each in rows[:4])
        luck = (np.mean(twin**2, axis=0) + _LEAST_RATIO) / (
            twin_variance.mean(axis=0) + _LEAST_RATIO
        )
        ratio = np.mean(odd**2, axis=0) / luck**self._likeness + even.var(axis=0, ddof=1)
        return np.maximum(ratio, _LEAST_RATIO)


def _centred(values: Floats) -> Floats:
    return values - values.mean(axis=0)


def _squared_error(values: Floats) -> float:
    """Of a mean over pairs, with Student's allowance for a scatter that is itself estimated."""
    pairs = len(values)
    return float(values.var(axis=0, ddof=1).mean()) * (pairs - 1) / (pairs - 3) / pairs


def _shrinkage(estimate: Callable[[_Chosen], Floats], terms: Floats, prior: float) -> Shrinkage:
    """How to weigh the cells' own `estimate` from any chosen pairs.

    What two halves of the pairs agree on is the cells' true spread. How well that is known follows
    from the number of independent cells, which each pair's `terms` show. Its prior is half-Cauchy,
    of the scale `prior`.
    """
    pairs, rng = len(terms), np.random.default_rng(0)
    terms = terms.reshape(pairs, -1)
    halves = (np.array_split(rng.permutation(pairs), 2) for _ in range(_SPLITS))
    shared = np.mean([np.mean(estimate(a) * estimate(b)) for a, b in halves])
    total = np.mean(estimate(slice(None)) ** 2)
    noise = max(total - shared, np.mean(terms.var(axis=0, ddof=1)) / pairs / 2, 1e-12)
    centred = _centred(terms)[:64]
    gram = centred @ centred.T
    overlaps = gram[np.triu_indices(len(gram), 1)] / (np.diag(gram).mean() + 1e-300)
    cells = np.clip(1 / (overlaps.var() + 1e-12) / (1 + 6 / pairs), 2, terms.shape[1] + 1)
    squares = _SPREADS**2
    scatter = math.sqrt(2 / cells) * (squares + noise * math.sqrt(pairs / (pairs - 1)))
    logs = -(((shared - squares) / scatter) ** 2) / 2 - np.log(scatter)
    chances = np.exp(logs - logs.max()) * _SPREADS / (prior**2 + squares)
    chances /= chances.sum()
    weight = float(chances @ (squares / (squares + noise)))
    error = chances @ np.minimum((1 - weight) ** 2 * squares, noise) + weight**2 * noise
    return Shrinkage(weight, float(noise), float(error))
