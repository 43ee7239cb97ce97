"""The posterior as an average over the draws of short chains."""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np

from widthwise.bayes.guided import evidence
from widthwise.bayes.guided.chains import Chains
from widthwise.bayes.problem import Problem
from widthwise.core.arrays import Floats, blocks
from widthwise.core.executors import if_open, run_tasks
from widthwise.simulate.sampling.averages import Averages, Draws, average
from widthwise.simulate.sampling.diagnostics import mixing
from widthwise.simulate.sampling.drawn import DrawnPosterior
from widthwise.simulate.sampling.marginal import Position, as_position

BATCHES = 8
_DIAGNOSED_PROBES = 8


class GuidedPosterior(DrawnPosterior):
    """Every draw that is averaged over is kept, so `predict` runs no chain."""

    method = "guided"

    def __init__(
        self,
        problem: Problem,
        chains: Chains,
        each: int,
        seed: int,
        executor: Executor | None,
        budget: float,
    ) -> None:
        """`each` draws of every chain, a multiple of `BATCHES`. `budget` is for the evidence."""
        target, chosen = chains.langevin.target, chains.evenly(each)
        super().__init__(target, problem.x, problem.y, (len(chosen), each), executor)
        self._seed, self._budget = seed, budget
        self._weights = [[draw.weights for draw in draws] for draws in chosen]
        first = slice(_DIAGNOSED_PROBES)
        self._series = np.array(
            [[np.r_[d.mean[first, 0], d.variance[first]] for d in draws] for draws in chosen], float
        )

    @functools.cached_property
    def rhat(self) -> float:
        """The largest split R-hat of the prediction at a few probes."""
        return mixing(self._series)[0]

    @functools.cached_property
    def effective_draws(self) -> float:
        """The least effective sample size there."""
        return mixing(self._series)[1]

    def _averages(self, x_test: Floats, covariance: bool) -> Iterable[Averages]:
        chains = [
            Draws(self._blocks(chain), self._each, (self._seed, 3, chain))
            for chain in range(self._chains)
        ]
        each = functools.partial(average, self._target, x_test, covariance, BATCHES)
        return run_tasks(each, chains, None, "Predicting", self._target.floats)

    def _standard_error(self, batch_means: Floats) -> Floats:
        """From the batches or, where they are correlated, from the chains.

        So few batches say nothing finer, and BlackJAX would take a second to load.
        """
        of_batches = batch_means.var(axis=(0, 1), ddof=1) / BATCHES
        return np.sqrt(np.maximum(of_batches, batch_means.mean(1).var(0, ddof=1)) / self._chains)

    def _kept_blocks(self) -> list[Position]:
        return [block for chain in range(self._chains) for block in self._blocks(chain)]

    def _blocks(self, chain: int) -> Iterator[Position]:
        for block in blocks(self._each, self._target.block):
            stacks = zip(*self._weights[chain][block], strict=True)
            matrices = [np.stack(each) if len(each) > 1 else each[0][None] for each in stacks]
            yield as_position(matrices, self._target.all_weights)

    def _measure_evidence(self) -> tuple[float, float]:
        budget = max(self._budget, evidence.least_work(self._target))
        return evidence.along_noise(self._target, self._seed, if_open(self._executor), budget)
