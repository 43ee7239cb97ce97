"""Choose a variance for each column, the layers' variances, the noise and the warp, all at once."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.networks.mlp import MLP
from widthwise.tables.fitting.copies import Observations
from widthwise.tables.fitting.evidence import Numbers, Prior, evidence_and_gradient, maximise
from widthwise.tables.fitting.warp import Warp

# At this size tuning stops once four steps gain under a nat, which held-out rows do not notice.
# Smaller tables are cheap to tune further, and gain more for each row.
_ROWS_FOR_A_NAT, _LEAST_SLACK = 600, 0.05
# The fewer keep 500 rows under a second. With 20, real tables lose 0.07 in log density.
_EVALUATIONS, _ROWS_FOR_FEWER = (60, 40), 400
_DIFFERENCE = 1e-5  # the warp's slopes are central differences, which cost a pass over the rows


class Choice(NamedTuple):
    """What the evidence prefers.

    Attributes:
        variances: Of the first layer's weights, for each feature.
        gap_noises: For each column with gaps, what one adds to its row's noise.
    """

    net: MLP
    variances: Floats
    noise: float
    gap_noises: Floats
    warp: Warp


@dataclass(frozen=True)
class Recipe:
    """The question: a network on features `rows.x`, whose last is the constant, and what is open.

    Attributes:
        groups, is_column: As from `Features.groups`.
        gaps: (rows, columns with gaps).
        choose: Names of the network's arguments, "noise" and "warp".
        noise: The noise or, if that is to be chosen, its floor.
    """

    net: MLP
    rows: Observations
    groups: np.ndarray
    is_column: np.ndarray
    gaps: np.ndarray
    warp: Warp
    choose: Collection[str]
    noise: float

    def best(self) -> Choice:
        """The mode of the evidence times the priors."""
        rows = len(self.rows.x)
        evaluations = _EVALUATIONS[rows > _ROWS_FOR_FEWER]
        slack = max((rows / _ROWS_FOR_A_NAT) ** 1.5, _LEAST_SLACK)
        return self._choice(maximise(self._evidence, self._priors(), slack, evaluations))

    def _priors(self) -> dict[str, Prior]:
        """On logs, but for the knee. Fifteen real tables settled them."""
        columns, others = self.is_column.sum(), np.sum(~self.is_column)
        share, layers = math.log(0.5 / columns), min(2 / self.net.depth, 1)
        optional = {
            "bias_variance": Prior(-1.0, 3),
            "weight_variance": Prior(math.log(self.net.weight_variance or 1), 3 * layers, layers),
            "output_scale": Prior(0.5, 3, 0.7),  # the readout's variance
            "noise": Prior(-2.0, 3, 0.3),
            "warp": Prior(np.array([0.0, 1.0]), 2, 0.5),
        }
        return {
            "columns": Prior(share, 3, 0.7),
            "ramps": Prior(share - 2, 3, 0.7),
            "each column": Prior(np.zeros(columns), 1),
            "each ramp": Prior(np.zeros(others), 1.5),
            "constant": Prior(-1.0, 3),
            "gaps": Prior(np.full(self.gaps.shape[1], share - 1), 2),
        } | {name: prior for name, prior in optional.items() if name in self.choose}

    def _choice(self, logs: Numbers) -> Choice:
        by_group = np.hstack(
            [logs["columns"] + logs["each column"], logs["ramps"] + logs["each ramp"]]
        )
        variances = np.exp(np.append(by_group[self.groups], logs["constant"]))
        given: dict[str, float] = {
            n: math.exp(logs[n]) for n in ("weight_variance", "bias_variance") if n in logs
        }
        if "output_scale" in logs:
            weight_variance = given.get("weight_variance", self.net.weight_variance or 1)
            given["output_scale"] = math.sqrt(math.exp(logs["output_scale"]) / weight_variance)
        noise = self.noise + math.exp(logs.get("noise", -math.inf))
        warp = self._bent(logs["warp"]) if "warp" in logs else self.warp
        return Choice(self.net.replace(**given), variances, noise, np.exp(logs["gaps"]), warp)

    @cached_property
    def _spacing(self) -> float:
        """Of the targets. A sharper bend would make a spike of their density."""
        return float(np.median(np.diff(np.unique(self.warp.apply(self.rows.y)))))

    def _bent(self, numbers: Floats) -> Warp:
        return self.warp.bent(self.rows.y, float(numbers[0]), self._spacing + math.exp(numbers[1]))

    def _evidence(self, logs: Numbers) -> tuple[float, Numbers]:
        net, variances, noise, gap_noises, warp = self._choice(logs)
        (x, y, weights, *_), votes = self.rows, self.rows.votes
        noises = (noise + self.gaps @ gap_noises) / weights
        value, by = evidence_and_gradient(net, x, variances, warp.apply(y), noises)
        by_noise = by.noise / weights
        if (repeats := y.shape[1] * (votes - 1)).any() and noise:
            # Further observations of a row fell on the first. A light row is a fraction of one.
            value -= repeats @ np.log(noises) / 2
            by_noise = by_noise - repeats / (2 * noises * weights)

        def warped(warp: Warp) -> Floats:
            return np.sum(by.y * warp.apply(y)) + votes @ warp.log_slope(y)[:, 0]

        by_group = np.bincount(self.groups, by.log_variances[:-1])
        tied_scale = by.log_scale / 2 if "output_scale" in logs else 0.0
        slopes = {
            "columns": by_group[self.is_column].sum(),
            "ramps": by_group[~self.is_column].sum(),
            "each column": by_group[self.is_column],
            "each ramp": by_group[~self.is_column],
            "constant": by.log_variances[-1],
            "gaps": by_noise @ self.gaps * gap_noises,
            "bias_variance": by.bias_variance * net.bias_variance,
            "weight_variance": by.weight_variance * net.weight_variance - tied_scale,
            "output_scale": tied_scale,
            "noise": by_noise.sum() * (noise - self.noise),
        }
        if "warp" in logs:
            value += float(votes @ warp.log_slope(y)[:, 0])
            slopes["warp"] = [
                (warped(self._bent(logs["warp"] + step)) - warped(self._bent(logs["warp"] - step)))
                / (2 * _DIFFERENCE)
                for step in _DIFFERENCE * np.eye(2)
            ]
        return value, slopes
