"""The second order in 1/width, exactly: O(rows^4) to fit, and O(rows^3) for a test row."""

import functools
from typing import Any

import numpy as np

from widthwise.bayes.large_depth import plan as ends
from widthwise.bayes.large_depth.diffusion import Changes
from widthwise.bayes.large_depth.evidence import FeatureProcess
from widthwise.bayes.large_depth.plan import Sum, plan
from widthwise.bayes.large_depth.wick import Probes
from widthwise.core.arrays import Floats

# With these, little is worked out twice.
_CACHE_MATRICES, _CACHE_FLOATS = 64, 2**23


class SecondOrder:
    """The sums of `plan`, for one set of training rows.

    Attributes:
        evidence: The change in the log evidence, as an array of one order.
    """

    def __init__(self, process: FeatureProcess, strengths: list[Floats]) -> None:
        self._process, self._strengths = process, strengths[1]
        self._kept: dict[bool, dict[int, Floats]] = {False: {}, True: {}}
        self.evidence = self._run(None, False).total(plan(False).evidence).ravel()

    def changes(self, probes: Probes) -> Changes:
        """Those of the mean and the variance."""
        run, sums = self._run(probes, False), plan(False)
        blank = np.zeros((self._process.outputs, 1, len(probes.own), 1))
        mean, variance = run.total(sums.mean), run.total(sums.within) + run.total(sums.across)
        return Changes(*((blank + each)[..., 0].transpose(1, 2, 0) for each in (mean, variance)))

    def covariance(self, probes: Probes) -> Floats:
        """The change in covariance, shaped (probes, outputs, probes, outputs)."""
        run, sums = self._run(probes, True), plan(True)
        within = np.eye(self._process.outputs)[..., None, None] * run.total(sums.within)
        return (within + run.total(sums.across)).transpose(2, 0, 3, 1)

    def _run(self, probes: Probes | None, joint: bool) -> "_Run":
        return _Run(self._process, self._strengths, probes, joint, self._kept[joint])


class _Run:
    """The values of a plan's steps at one stack of probes.

    What is dear or small, and the same for all probes, goes to `kept`. The rest is cached while
    there is room, and worked out again otherwise.
    """

    def __init__(
        self,
        process: FeatureProcess,
        strengths: Floats,
        probes: Probes | None,
        joint: bool,
        kept: dict[int, Floats],
    ) -> None:
        self._process, self._strengths, self._plan = process, strengths, plan(joint)
        self._kept, self._recent, self._floats = kept, dict[int, Floats](), 0
        rows, count = len(process.features), 0 if probes is None else len(probes.own)
        self._room = max(_CACHE_MATRICES * process.outputs * rows * max(rows, count), _CACHE_FLOATS)
        self._has_test_rows = probes is not None and probes.own.any()
        # An end is a combination of rows: these are its features, and its training rows' weights.
        theta, alpha = process.theta.T[:, None], process.weights.T[:, None]
        self._features = {
            ends.ROWS: process.features,
            ends.OUTPUT: theta[:, None],
            ends.OUTPUT_2: theta[None],
        }
        self._weights = {ends.OUTPUT: alpha[:, None], ends.OUTPUT_2: alpha[None]}
        if probes is not None:
            self._features |= dict.fromkeys((ends.PROBE, ends.PROBE_2), probes.total)
            self._features |= dict.fromkeys((ends.OWN, ends.OWN_2), probes.own)
            self._weights |= dict.fromkeys((ends.PROBE, ends.PROBE_2), probes.coefficients)

    def total(self, terms: Sum) -> Floats:
        weights = terms.weights @ self._strengths
        weights[terms.own & (not self._has_test_rows)] = 0.0
        total = np.zeros((1, 1))
        for value, weight in zip(terms.values, weights, strict=True):
            if weight:
                total = total + weight * self._value(value)
        return total

    def _value(self, place: int) -> Floats:
        if place < 0:
            return self._value(~place).mT
        if (value := self._kept.get(place)) is not None:
            return value
        if (value := self._recent.pop(place, None)) is None:
            name, *arguments = self._plan.steps[place]
            if name == "matrix":
                value = self._matrix(*arguments)
            else:
                value = _OPERATIONS[name](*map(self._value, arguments))
            if name == "product":
                return value
            if place not in self._plan.probed and (name == "bridge" or 1 in value.shape[-2:]):
                return self._kept.setdefault(place, value)
            self._floats += value.size
            while self._floats > self._room and self._recent:
                self._floats -= self._recent.pop(next(iter(self._recent))).size
        self._recent[place] = value
        return value

    def _matrix(self, start: int, letter: str, end: int) -> Floats:
        process = self._process
        if not letter:
            return self._weights[start]
        if letter == "K":
            return self._features[start] @ self._features[end].mT
        if letter == "M":
            return process.precision
        share = process.outputs / int(letter)
        return process.weights @ process.weights.T - share * process.precision


def _bridge(middle: Floats, ac: Floats, ad: Floats, bc: Floats, bd: Floats) -> Floats:
    """The sum over c and d of middle_cd ac ad bc bd, one a at a time."""
    if ac.shape[-2] > bc.shape[-2]:
        return _bridge(middle, bc, bd, ac, ad).mT
    middle, ac, ad, bc, bd = map(np.ascontiguousarray, (middle, ac, ad, bc, bd))
    rows = [
        (bc * ac[..., a, None, :] @ middle * bd) @ ad[..., a, :, None] for a in range(ac.shape[-2])
    ]
    return np.concatenate(rows, axis=-1).mT


_OPERATIONS: dict[str, Any] = {
    "product": lambda *values: functools.reduce(np.multiply, values),
    "diagonal": lambda value: np.diagonal(value, 0, -2, -1)[..., None].copy(),
    "sum": lambda value: value.sum(axis=-1, keepdims=True),
    "dot": lambda one, other: one @ other.mT,
    "bridge": _bridge,
}
