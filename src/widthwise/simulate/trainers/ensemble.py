"""A growing ensemble of trained pairs, which measures the error of its own steps."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from widthwise.core.accuracy import EXACT, Error, informative
from widthwise.core.arrays import Floats
from widthwise.core.executors import if_open, run_tasks
from widthwise.core.limits import memory_limit
from widthwise.core.results import Fit
from widthwise.core.tiles import CELLS_A_PASS
from widthwise.core.work import require_budget
from widthwise.models.layered import Stack
from widthwise.models.trees import entry
from widthwise.simulate.trainers.pairs import PairOutputs, Pairs
from widthwise.simulate.trainers.trainer import FINEST, Trained

Batch = tuple[range, Trained | None]
"""The numbers of some pairs, and their weights if they were kept."""

OVERRUN = 2.0  # of a budget, where networks prove slower than was thought
_KEPT_SHARE = 0.25  # of the memory
_FEWEST_KEPT, _MOST_PROBED = 4, 512
# Shares of the noise of networks that stray: how much of it can pass for a common gap, and how
# large a gap hides in it on average. Both were set on ReLU networks with one to six features.
_DOUBT, _HIDDEN = 1.0, 0.1
_SLOWEST_BATCH = 8  # times its share of the budget


class PairEnsemble(Fit):
    """Real trained networks. A subclass turns their outputs into moments.

    Attributes:
        count: How many pairs there are.
        spent: The work so far, with that of any coarser steps that were tried.
        pair_work: The work of one pair, as counted.
        step_error: How far these steps are from the algorithm itself.
        probed: The first pairs' outputs at the probe rows.
    """

    def __init__(self, pairs: Pairs, x: Floats, y: Floats, executor: Executor | None) -> None:
        super().__init__(x, y)
        pairs.trainer.require_room()
        self.pairs, self._executor = pairs, executor
        self.count, self.spent, self.step_error = 0, 0.0, EXACT
        self._kept: list[Batch] = []
        self._probed: list[PairOutputs] = []
        stops = len(pairs.trainer.stops)
        self._block_rows = max(
            min(CELLS_A_PASS * 4 // self._outputs, (1 << 24) // len(x)) // stops, 1
        )

    @property
    def networks(self) -> int:
        """How many there are."""
        return 2 * self.count

    @property
    def room(self) -> int:
        """How many pairs fit in memory."""
        trainer = self.pairs.trainer
        each = 16 * trainer.sizes.parameters * len(trainer.stops)
        return max(int(_KEPT_SHARE * memory_limit() / each), self.pairs.batch_size, _FEWEST_KEPT)

    @property
    def pair_work(self) -> float:
        kept = [(len(numbers), batch.work) for numbers, batch in self._kept if batch]
        return sum(work for _, work in kept) / sum(count for count, _ in kept)

    @property
    def probed(self) -> PairOutputs:
        return PairOutputs.joined(self._probed)

    @property
    def first_weights(self) -> list[list[Stack]]:
        """Those of the first pair at the last stop, in the trainer's basis."""
        _, trained = self._kept[0]
        assert trained is not None
        return [entry(trained.weights, (-1, network)) for network in range(2)]

    @property
    def _batches(self) -> list[Batch]:
        others = self._numbered(self._kept[-1][0].stop, self.count)
        return self._kept + [(numbers, None) for numbers in others]

    def _numbered(self, start: int, stop: int) -> list[range]:
        size = self.pairs.batch_size
        return [range(first, min(first + size, stop)) for first in range(start, stop, size)]

    @abstractmethod
    def _at_probes(self, batches: list[Batch]) -> Iterator[PairOutputs]:
        """These batches' outputs at the probe rows."""

    @abstractmethod
    def judged(self) -> tuple[Error, Floats]:
        """The sampling error at the worst stop, and the variance at the probes at each."""

    def grow(self, count: int, budget: float = math.inf) -> None:
        """Train more pairs, up to `count`. Any that memory cannot hold are left to `predict`."""
        if count <= self.count:
            return
        new, size, room = self._numbered(self.count, count), self.pairs.batch_size, self.room
        kept = [numbers for numbers in new if numbers.stop <= room]
        train = functools.partial(
            self.pairs.train, min(_SLOWEST_BATCH / max(len(new), 1), 1) * budget
        )
        floats, work = 2 * size * self.pairs.trainer.floats, 0.0
        batches: list[Batch] = []
        results = run_tasks(train, kept, self._executor, "Training networks", floats)
        for numbers, trained in zip(kept, results, strict=True):
            batches.append((numbers, trained))
            work += trained.work
            self.spent += trained.work
            expected = work * (count - self.count) / (numbers.stop - self.count)
            require_budget("Training real networks", expected, budget)
        self._kept += batches
        self._probed += self._at_probes([each for each in batches if each[0].start < _MOST_PROBED])
        self.count = count
        self.state_error()

    def state_error(self) -> None:
        """Set `error`, from all causes."""
        self.sampling_error, self.probe_variance = self.judged()
        self.error = self.error_with(self.sampling_error)

    def error_with(self, sampling: Error) -> Error:
        """The whole error, if that of sampling were so large."""
        return sampling.plus(self.step_error)

    def _evaluated(self, x: Floats, gains: Floats, batches: list[Batch]) -> Iterator[PairOutputs]:
        """`Pairs.evaluate` of each batch in turn."""
        evaluate = functools.partial(self.pairs.evaluate, x, gains)
        floats = 2 * self.pairs.batch_size * self.pairs.trainer.floats + 2 * gains.size
        kept = [batch for batch in batches if batch[1]]
        yield from run_tasks(evaluate, kept, None, "Predicting", floats)
        if others := batches[len(kept) :]:
            yield from run_tasks(
                evaluate, others, if_open(self._executor), "Training networks", floats
            )

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"networks": str(self.networks)}


_Ensemble = TypeVar("_Ensemble", bound=PairEnsemble)


def with_settled_steps(
    make: Callable[[Pairs], _Ensemble],
    pairs: Pairs,
    count: int,
    most: int,
    goal: Callable[[_Ensemble], Error],
    budget: float,
) -> _Ensemble:
    """The first `count` to `most` pairs, in the coarsest steps whose error meets their `goal`.

    The same networks are trained in ever finer steps. Each refinement at least halves the error,
    so the gap between two bounds the finer one's, and twice the gap the coarser one's. Where the
    `budget` ends the search, `step_error` says what was reached.
    """
    coarse = make(pairs)
    coarse.grow(count, OVERRUN * budget)
    tried = 0.0  # the work of steps that were given up
    for _ in range(round(math.log2(FINEST))):
        if (finer := coarse.pairs.finer()) is None or coarse.pairs.trainer.integrator.is_finest:
            break
        fine, retrained = make(finer), count
        while True:
            coarse.grow(retrained, OVERRUN * budget)
            fine.grow(retrained, OVERRUN * budget)
            spent = tried + coarse.spent + fine.spent
            evident, gap = _step_gap(coarse.probed, fine)
            # Where networks stray so far that the verdict is open, more of them settle it.
            is_open = _within(evident, goal(fine)) and not _within(gap, goal(fine))
            retrained *= 2
            too_dear = 2 * spent - tried > budget / 2
            if not is_open or too_dear or retrained > min(most, fine.room, _MOST_PROBED):
                break
        coarse.step_error, fine.step_error = gap.times(2), gap
        if _within(coarse.step_error, goal(coarse)):
            tried += fine.spent
            break
        tried, coarse = tried + coarse.spent, fine
        settled = _within(evident if too_dear else gap, goal(fine))
        if settled or spent + 2 * count * fine.pair_work > budget / 2:
            break
    coarse.spent += tried
    coarse.state_error()
    return coarse


def _within(error: Error, goal: Error) -> bool:
    return error.mean <= goal.mean and error.variance <= goal.variance


def _step_gap(coarse: PairOutputs, ensemble: PairEnsemble) -> tuple[Error, Error]:
    """How far apart the same networks' moments are at the worst stop: at least, and probably.

    A network may stray without moving the ensemble, so only what the pairs share counts.
    """
    fine, hidden = ensemble.probed, ensemble.pairs.trainer.integrator.hidden_by_strays
    gaps, pairs = [np.zeros((2, 2))], fine.plus.shape[1]
    for stop, reference in enumerate(ensemble.probe_variance):
        if (kept := informative(reference)).any():
            both = [[each.plus[stop, :pairs], each.minus[stop, :pairs]] for each in (coarse, fine)]
            outputs = np.array(both)[..., kept] / np.sqrt(reference[kept])
            squares = (outputs - outputs.mean(axis=(1, 2), keepdims=True)) ** 2
            changes = (np.diff(each.mean(axis=1), axis=0)[0] for each in (outputs, squares))
            unseen = hidden * np.mean(np.diff(outputs, axis=0) ** 2)
            gaps.append(np.hypot(np.transpose([*map(_shared, changes)]), unseen))
    least, probable = np.max(gaps, axis=0).tolist()
    return Error(*least), Error(*probable)


def _shared(differences: Floats) -> tuple[float, float]:
    """The root mean square over cells of the expectation of `differences` (pairs, cells)."""
    mean = differences.mean(axis=0)
    noise = differences.var(axis=0, ddof=1).mean() / len(differences)
    square = max(np.mean(mean**2) - noise, mean.mean() ** 2)
    return math.sqrt(max(square - _DOUBT * noise, 0)), math.sqrt(square + _HIDDEN * noise)
