"""How many chunks of neurons each layer gets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widthwise.core.arrays import Floats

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


class Allocation:
    """The sample of one quantity.

    `chunks(layer, count)` gives at least that layer's first `count` chunks, which cost so much work
    each. A layer's best share is its spread over the root of its cost.

    Attributes:
        correction: The size of the quantity.
    """

    def __init__(
        self, chunks: Callable[[int, int], Floats], exact: Any, costs: Floats, count: int
    ) -> None:
        self._chunks, self._exact, self._costs = chunks, exact, costs
        self._sample(np.full(len(costs), count))

    def noise_after(self, work: float) -> float:
        """The standard error once this much work is well shared out."""
        return float(self._spreads @ np.sqrt(self._costs / work)) / _MARGIN

    @property
    def work(self) -> float:
        return float(self._counts @ self._costs)

    def grow(self, work: float) -> bool:
        """Sample towards so much work in all, and say whether that added anything."""
        if not (unit := _MARGIN * self.noise_after(1.0)) > 0:
            return False
        # The spreads are rough at first, so they are estimated again before going far.
        shares = self._spreads / np.sqrt(self._costs) / unit
        wanted = np.maximum(np.ceil(min(work, 3 * self.work) * shares).astype(int), self._counts)
        if grows := wanted @ self._costs > 1.05 * self.work:
            self._sample(wanted)
        return grows

    def _sample(self, counts: np.ndarray) -> None:
        layers = [self._chunks(layer, count) for layer, count in enumerate(counts)]
        self._counts, self.correction = counts, combined(self._exact, layers).size
        self._spreads = np.sqrt([values.var(axis=0, ddof=1).mean() for values in layers])
