"""How many chunks of neurons each layer gets. Work is counted in floating-point operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widthwise.core.arrays import Floats

_AIMED_ERRORS = (1e-3, 4e-3)  # less is of no use, and more would spoil a large correction
_FEWEST_CHUNKS, _AMPLE_CHUNKS = 3, 8
_MARGIN = 0.9  # test rows are noisier than the leave-one-out rows that stand in for them


class Estimate(NamedTuple):
    """Values and their standard errors."""

    value: Floats
    error: Floats

    @property
    def size(self) -> float:
        """The root mean square of the values, less the part that their errors explain."""
        return float(np.sqrt(np.maximum(np.mean(self.value**2 - self.error**2), 0.0)))


def combined(exact: Any, layers: Sequence[Floats]) -> Estimate:
    """`exact` plus the mean of each layer's chunks, which lie along its first axis."""
    squared_error = sum(chunks.var(axis=0, ddof=1) / len(chunks) for chunks in layers)
    return Estimate(exact + sum(chunks.mean(axis=0) for chunks in layers), np.sqrt(squared_error))


class Budget(NamedTuple):
    """The error aims for a tenth of the correction, with at most the `usual` work. More, up to
    `most`, is spent only to get it under a third of the correction or under `tolerable`."""

    usual: float
    most: float
    tolerable: float

    def first_count(self, costs: Floats) -> int:
        """Chunks a layer, so that their spread says how many more are needed."""
        return int(np.clip(self.usual / 4 // costs.sum(), _FEWEST_CHUNKS, _AMPLE_CHUNKS))


class Allocation:
    """The sample of one quantity.

    `chunks(layer, count)` gives at least that layer's first `count` chunks. A layer's best share is
    its spread over the root of its cost, and the error is then `difficulty` / sqrt(work).
    """

    def __init__(
        self, chunks: Callable[[int, int], Floats], exact: Any, costs: Floats, budget: Budget
    ) -> None:
        self._chunks, self._exact, self._costs, self._budget = chunks, exact, costs, budget
        self._sample(np.full(len(costs), budget.first_count(costs)))

    def _sample(self, counts: np.ndarray) -> None:
        layers = [self._chunks(layer, count) for layer, count in enumerate(counts)]
        self._counts, self._correction = counts, combined(self._exact, layers).size
        self._spreads = np.sqrt([values.var(axis=0, ddof=1).mean() for values in layers])
        self._difficulty = self._spreads @ np.sqrt(self._costs)

    def _work_for(self, error: float) -> float:
        return (self._difficulty / _MARGIN / error) ** 2

    def refine(self, effort: float, hopeless: Callable[[], bool]) -> bool:
        """Sample until the budget's rule is met, and say whether it could be."""
        budget, costs = self._budget, self._costs
        while self._difficulty != 0:
            done = self._counts @ costs
            aimed = (self._difficulty / np.clip(self._correction / 10, *_AIMED_ERRORS)) ** 2
            needed = self._work_for(max(self._correction / 3, budget.tolerable))
            # A correction that is lost in the error so far may yet stand out of it.
            hoped = needed if done > budget.most / 10 else needed / 10
            if not hoped <= budget.most * effort or hopeless():
                return False
            work = min(max(min(aimed, budget.usual) * effort, needed), 3 * done)
            wanted = np.ceil(work / self._difficulty * self._spreads / np.sqrt(costs)).astype(int)
            if np.maximum(wanted - self._counts, 0) @ costs <= 0.05 * done:
                break
            self._sample(np.maximum(self._counts, wanted))
        return True

    def widening(self) -> float:
        """The factor on the width at which the rule should be met with half the budget.

        Error and correction both fall as 1 / width, so only the `tolerable` error comes closer.
        """
        if (
            self._work_for(max(self._correction / 3, self._budget.tolerable))
            <= self._budget.most / 4
        ):
            return 1.0
        return math.sqrt(self._work_for(self._budget.tolerable) / (self._budget.most / 2))
