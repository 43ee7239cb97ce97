"""The distribution of a new observation: a Student t in the warped target, set by held-out rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from widthwise.core.arrays import Floats, root_mean_square
from widthwise.tables.fitting.evidence import Numbers, Prior, maximise
from widthwise.tables.fitting.warp import Warp

_NORMAL = 1e7  # degrees of freedom at which a Student t is a Gaussian
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
_EDGE = 2.5  # standard deviations, past which an input moves the noise no further
_FEWEST_FOR_SLOPES = 30
# A slope s costs _SPARSITY log(1 + (s / scale)^2), with a scale of _SLOPE / sqrt(rows): what
# chance gives is shrunk away, and a real trend is left nearly whole.
_SPARSITY, _SLOPE = 1.5, 0.7
# A trend is magnified no further. Without signal, held-out means differ only by their own targets.
_LEAST_TREND = 0.2
_LEAST_NOISE = 1e-7
# Tuning has seen the held-out rows, and a handful can look exact by chance. So the variance gains
# _OPTIMISM / (rows + 2) of itself, and _DOUBT / (rows - 2)^2.5 of the target's. Coverage on made-up
# tables of 3 to 40 rows set both.
_OPTIMISM, _DOUBT = 7.0, 4.0


class Forecast(NamedTuple):
    """For each row, `warp.undo(location + scale * t)`."""

    location: Floats
    scale: Floats
    freedom: float
    warp: Warp

    def mean(self) -> Floats:
        if self.warp.is_straight:
            return self.warp.undo(self.location[:, None])[:, 0]
        return np.average(self._at_nodes(), axis=1, weights=_WEIGHTS)

    def std(self) -> Floats:
        shares = np.sqrt(len(_WEIGHTS) * _WEIGHTS / _WEIGHTS.sum())
        if self.warp.is_straight:  # a narrow spread about a large mean would be lost in rounding
            return self.warp.scaler.scale * self.scale * (1 - 2 / self.freedom) ** -0.5
        return root_mean_square(shares * (self._at_nodes() - self.mean()[:, None]), axis=1)

    def quantiles(self, levels: ArrayLike) -> Floats:
        """(rows, levels)."""
        return self._at(special.stdtrit(self.freedom, levels))

    def log_density(self, y: Floats) -> Floats:
        errors = (self.warp.apply(y[:, None])[:, 0] - self.location) / self.scale
        jacobian = self.warp.log_slope(y[:, None])[:, 0] - np.log(self.warp.scaler.scale)
        return _log_student(errors**2, self.freedom) - np.log(self.scale) + jacobian

    def _at_nodes(self) -> Floats:
        lower = special.stdtrit(self.freedom, special.ndtr(-np.abs(_NODES)))
        return self._at(np.copysign(lower, _NODES))

    def _at(self, steps: Floats) -> Floats:
        return self.warp.undo(self.location[:, None] + self.scale[:, None] * steps)


@dataclass(frozen=True)
class Spread:
    """A t whose squared scale is trust * the network's variance + exp(level + slopes . trends).

    Attributes:
        lowest, highest: The bounds on slopes . trends that the held-out rows reached.
        usual_variance: The network's, at a typical held-out row.
        noise: The second term's mean variance, in the target's squared units.
    """

    freedom: float
    trust: float
    level: float
    slopes: Floats
    lowest: float
    highest: float
    usual_variance: float
    noise: float

    @classmethod
    def given(cls, noise: float, warp: Warp) -> Self:
        """A Gaussian, with this noise of the standardised target."""
        level, in_units = np.log(noise or 1e-300), noise * warp.scaler.scale[0] ** 2
        return cls(_NORMAL, 1.0, float(level), np.zeros(0), 0.0, 0.0, 0.0, float(in_units))

    @classmethod
    def of(cls, seen: "Sighting", y: Floats, votes: Floats, warp: Warp) -> Self:
        """Fit the warped targets `y` of held-out rows, which each count `votes` times."""
        squares, count = (y - seen.mean) ** 2, votes.sum()
        trends = seen.trends()[:, : None if len(y) >= _FEWEST_FOR_SLOPES else 0]
        centres, sizes = trends.mean(axis=0), np.maximum(trends.std(axis=0), _LEAST_TREND)
        trends, unit = (trends - centres) / sizes, _SLOPE / np.sqrt(count * max(len(sizes) / 60, 1))

        def likelihood(logs: Numbers) -> tuple[float, Numbers]:
            freedom, network = 3 + np.exp(logs["tails"]), np.exp(logs["trust"]) * seen.variance
            slopes = logs["slopes"]
            noise = np.exp(np.minimum(logs["level"] + trends @ slopes, 50))
            total = network + noise + seen.imputation + _LEAST_NOISE
            ratios = squares / total
            value = votes @ (_log_student(ratios, freedom) - np.log(total) / 2)
            excess = (freedom + 1) * ratios / (freedom + ratios) - 1
            by_total = votes * excess / (2 * total)
            digammas = special.digamma((freedom + 1) / 2) - special.digamma(freedom / 2)
            by_freedom = votes @ (digammas - np.log1p(ratios / freedom) + excess / freedom) / 2
            return value - _SPARSITY * np.log1p((slopes / unit) ** 2).sum(), {
                "tails": by_freedom * (freedom - 3),
                "trust": by_total @ network,
                "level": by_total @ noise,
                "slopes": by_total * noise @ trends
                - 2 * _SPARSITY * slopes / (unit**2 + slopes**2),
            }

        step, start = count**-0.5, np.log(votes @ squares / count / 2 + _LEAST_NOISE)
        priors = {
            "tails": Prior(2.0, 1.5),
            "trust": Prior(0.0, 0.5, 0.3),
            "level": Prior(start, 2, 2 * step),
            "slopes": Prior(np.zeros(len(sizes)), 1, step),
        }
        logs = maximise(likelihood, priors, slack=0.01)
        slopes, fitted = logs["slopes"] / sizes, 3 + np.exp(logs["tails"])
        shift = trends @ logs["slopes"]
        freedom = max(1 / (1 / fitted + 1 / count), 3.0)
        widening = 1 + _OPTIMISM / (count + 2)
        floor = _LEAST_NOISE + _DOUBT / max(count - 2, 1) ** 2.5
        noises = widening * np.exp(logs["level"] + shift) + floor
        gains = warp.scaler.scale * np.exp(-warp.log_slope(warp.undo(seen.mean[:, None]))[:, 0])
        with np.errstate(over="ignore"):
            noise = np.average(noises * gains**2, weights=votes) * freedom / (freedom - 2)
        level = np.log(widening * np.exp(logs["level"]) + floor) - centres @ slopes
        bounds = shift.min() + centres @ slopes, shift.max() + centres @ slopes
        numbers = freedom, widening * np.exp(logs["trust"]), level
        others = *bounds, np.median(seen.variance), noise
        return cls(*map(float, numbers), slopes, *map(float, others))  # type: ignore[call-arg,arg-type]

    def forecast(self, seen: "Sighting", warp: Warp) -> Forecast:
        trends = seen.trends()[:, : len(self.slopes)]
        noise = np.exp(self.level + np.clip(trends @ self.slopes, self.lowest, self.highest))
        imputation = seen.imputation * (1 - 2 / self.freedom)
        scale = np.sqrt(self.trust * seen.variance + noise + imputation)
        return Forecast(seen.mean, scale, self.freedom, warp)


class Sighting(NamedTuple):
    """What a network makes of some rows, in the warped target.

    Attributes:
        inputs: Standardised and imputed.
        imputation: The variance that the rows' gaps add.
    """

    inputs: Floats
    mean: Floats
    variance: Floats
    imputation: Floats

    def trends(self) -> Floats:
        """What the noise may vary with: each input and the mean, in four pieces, and any gap."""
        straight = np.clip(np.column_stack([self.inputs, self.mean]), -_EDGE, _EDGE)
        steps = np.clip(straight, 0, 1), np.clip(straight, -1, 0)
        return np.column_stack([straight, np.abs(straight), *steps, self.imputation > 0])


def _log_student(squares: Floats, freedom: float) -> Floats:
    constant = -special.betaln(freedom / 2, 0.5) - np.log(freedom) / 2
    return constant - (freedom + 1) / 2 * np.log1p(squares / freedom)
