"""How many chunks of neurons each layer gets. Work is counted in floating-point operations."""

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


def refine(
    chunks: Callable[[int, int], Floats],
    exact: Any,
    costs: Floats,
    budget: Budget,
    effort: float,
) -> bool:
    """Sample until the budget's rule is met, and say whether it could be.

    `chunks(layer, count)` gives that layer's first `count` chunks. A layer's best share is its
    spread over the root of its cost, and the error is then sum(spread sqrt(cost)) / sqrt(work).
    """
    counts = np.full(len(costs), budget.first_count(costs))
    while True:
        layers = [chunks(layer, count) for layer, count in enumerate(counts)]
        correction = combined(exact, layers).size
        spreads = np.sqrt([values.var(axis=0, ddof=1).mean() for values in layers])
        difficulty = spreads @ np.sqrt(costs)
        aimed = (difficulty / np.clip(correction / 10, *_AIMED_ERRORS)) ** 2
        needed = (difficulty / _MARGIN / max(correction / 3, budget.tolerable)) ** 2
        # A correction that is lost in the error so far may yet stand out of it.
        hoped = needed if counts @ costs > budget.most / 10 else needed / 10
        if not hoped <= budget.most * effort:
            return False
        if difficulty == 0:
            return True
        work = min(max(min(aimed, budget.usual) * effort, needed), 3 * counts @ costs)
        wanted = np.ceil(work / difficulty * spreads / np.sqrt(costs)).astype(int)
        if np.maximum(wanted - counts, 0) @ costs <= 0.05 * counts @ costs:
            return True
        counts = np.maximum(counts, wanted)
