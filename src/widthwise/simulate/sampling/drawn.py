"""What the posteriors that consist of draws share, whichever chains made those."""

import functools
from abc import abstractmethod
from collections.abc import Iterable
from concurrent.futures import Executor

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.limits import require_memory
from widthwise.core.linalg import principal_root
from widthwise.core.results import Moments, Posterior
from widthwise.core.tiles import CELLS_A_PASS
from widthwise.simulate.fit import SimulatedFit
from widthwise.simulate.sampling.averages import Averages, jointly_given_each, pooled
from widthwise.simulate.sampling.marginal import Position
from widthwise.simulate.sampling.target import Target

KEPT_BYTES = 280e6


class DrawnPosterior(SimulatedFit, Posterior):
    """Draws of a real network's hidden weights.

    Attributes:
        draws: How many are averaged over.
    """

    def __init__(
        self,
        target: Target,
        x: Floats,
        y: Floats,
        shape: tuple[int, int],
        executor: Executor | None,
    ) -> None:
        """`shape` is the number of chains, and of draws from each."""
        super().__init__(x, y)
        self._target, self._executor, (self._chains, self._each) = target, executor, shape
        self.draws = self._chains * self._each
        self._block_rows = max(CELLS_A_PASS // self._outputs, 1)

    @abstractmethod
    def _averages(self, x_test: Floats, covariance: bool) -> Iterable[Averages]:
        """Those of each chain."""

    @abstractmethod
    def _kept_blocks(self) -> list[Position]:
        """The draws that are in memory."""

    @abstractmethod
    def _measure_evidence(self) -> tuple[float, float]:
        """The log evidence and its standard error."""

    @abstractmethod
    def _standard_error(self, batch_means: Floats) -> Floats:
        """Of the grand mean of (chains, batches, ...)."""

    @functools.cached_property
    def log_evidence(self) -> float:  # type: ignore[override]
        return self._evidence[0]

    @functools.cached_property
    def log_evidence_se(self) -> float:  # type: ignore[override]
        return self._evidence[1]

    @functools.cached_property
    def _evidence(self) -> tuple[float, float]:
        return self._measure_evidence()

    def _simulate(self, x_test: Floats, covariance: bool) -> Moments:
        return pooled(self._averages(x_test, covariance), self._standard_error)

    def _draws(self, x_test: Floats, draws: int, rng: np.random.Generator) -> Floats:
        """Kept hidden weights, each with a fresh readout; they recur only if too few are kept."""
        if not (blocks := self._kept_blocks()):
            return super()._draws(x_test, draws, rng)
        require_memory("Sampling", len(x_test), self._covariance_floats, "test rows")
        size, found = self._target.block, np.empty((draws, len(x_test), self._outputs))
        block_of, place = np.divmod(np.resize(rng.permutation(len(blocks) * size), draws), size)
        for block in np.unique(block_of):
            means, covariances = jointly_given_each(self._target, x_test, blocks[block], rng)
            for draw in np.flatnonzero(block_of == block):
                root = principal_root(covariances[place[draw]])
                readout = rng.standard_normal((root.shape[1], self._outputs))
                found[draw] = means[place[draw]] + root @ readout
        return found

    def _covariance_floats(self, rows: int) -> float:
        return (12 + self._chains) * (rows * self._outputs) ** 2 + 32 * rows**2

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"draws": str(self.draws)}
