"""Each test row's own moments over real trained networks."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.accuracy import Error, probe_rows, relative_error
from widthwise.core.arrays import Floats
from widthwise.core.checks import as_rows
from widthwise.core.results import Moments
from widthwise.simulate.fit import SimulatedFit
from widthwise.simulate.trainers.ensemble import Batch, PairEnsemble
from widthwise.simulate.trainers.pair_moments import PairMoments
from widthwise.simulate.trainers.pairs import PairOutputs, Pairs

Gains = Callable[[Floats], Floats]
"""From test rows to (stops, test rows, distinct rows): how a frozen kernel would move them."""


class Outputs(NamedTuple):
    """Each network's output, (networks, rows) or (networks, rows, outputs).

    Networks 2 i and 2 i + 1 are a mirrored pair; pairs are independent.
    """

    trained: Annotated[Floats, "networks test_rows *outputs"]
    initial: Annotated[Floats, "networks test_rows *outputs"]


class SimulatedEnsemble(SimulatedFit, PairEnsemble):
    """Real trained networks.

    They are kept as far as a quarter of the memory goes. Any others are trained afresh by each
    `predict`, so then ask for all test rows in one call.
    """

    def __init__(
        self, x: Floats, y: Floats, gains: Gains, executor: Executor | None, pairs: Pairs
    ) -> None:
        super().__init__(pairs, x, y, executor)
        self._gains, self._probes = gains, probe_rows(x)

    def outputs(self, x_test: Annotated[ArrayLike, "test_rows *features"]) -> Outputs:
        """Every network's own output at the rows of `x_test`, after training and before."""
        x_test = as_rows(x_test, "x_test", self._row_shape)
        found = self._without_twins(x_test, self._batches)
        shape = (self.networks, len(x_test), *self._output_shape)
        both = (found.plus[-1], found.minus[-1]), (found.initial[0], -found.initial[0])
        return Outputs(*(np.stack(each, axis=1).reshape(shape) for each in both))

    def judged(self) -> tuple[Error, Floats]:
        moments = _moments_of(self._probed, False)
        share = sum(each.plus.shape[1] for each in self._probed) / self.count
        errors = [relative_error(m.mean_se, m.variance_se, m.variance) for m in moments]
        worst = Error.largest(errors).times(share**0.5)
        return worst, np.array([each.variance for each in moments])

    @functools.cached_property
    def _probe_gains(self) -> Floats:
        return self._gains(self._probes)

    def _at_probes(self, batches: list[Batch]) -> Iterator[PairOutputs]:
        return self._evaluated(self._probes, self._probe_gains, batches)

    def _simulate(self, x_test: Floats, covariance: bool) -> Moments:
        return self._moments_on_the_way(x_test, covariance)[-1]

    def _moments_on_the_way(self, x_test: Floats, covariance: bool = False) -> list[Moments]:
        return _moments_of(self._evaluated(x_test, self._gains(x_test), self._batches), covariance)

    def _draws(self, x_test: Floats, draws: int, rng: np.random.Generator) -> Floats:
        """One network of each of some pairs, so that the draws are independent."""
        kept = self._kept
        if draws > sum(len(numbers) for numbers, _ in kept):
            return super()._draws(x_test, draws, rng)
        shuffled = [kept[index] for index in rng.permutation(len(kept))]
        enough = np.searchsorted(np.cumsum([len(numbers) for numbers, _ in shuffled]), draws) + 1
        return rng.permutation(self._without_twins(x_test, shuffled[:enough]).plus[-1])[:draws]

    def _without_twins(self, x_test: Floats, batches: list[Batch]) -> PairOutputs:
        no_gains = np.zeros((1, len(x_test), 0))
        return PairOutputs.joined(list(self._evaluated(x_test, no_gains, batches)))


@np.errstate(over="ignore", invalid="ignore")  # `predict` reports an overflow
def _moments_of(batches: Iterable[PairOutputs], covariance: bool) -> list[Moments]:
    sums: dict[int, PairMoments] = {}
    for batch in batches:
        outputs, controls = np.stack(batch[:2], axis=2), batch.twin**2 - batch.twin_variance
        for stop, values in enumerate(zip(outputs, controls, strict=True)):
            sums.setdefault(stop, PairMoments(covariance)).add(*values)
    return [each.moments() for each in sums.values()]
