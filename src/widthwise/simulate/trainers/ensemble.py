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
from widthwise.simulate.tiles import CELLS_A_PASS
from widthwise.simulate.trainers.pairs import PairOutputs, Pairs
from widthwise.simulate.trainers.trainer import FINEST, Trained
from widthwise.simulate.work import require_budget

Batch = tuple[range, Trained | None]
"""The numbers of some pairs, and their weights if they were kept."""

_KEPT_SHARE = 0.25  # of the memory
_MOST_PROBED = 512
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
        return max(int(_KEPT_SHARE * memory_limit() / each), self.pairs.batch_size)

    @property
    def pair_work(self) -> float:
        kept = [(len(numbers), batch.work) for numbers, batch in self._kept if batch]
        return sum(work for _, work in kept) / sum(count for count, _ in kept)

    @property
    def probed(self) -> PairOutputs:
        return PairOutputs.joined(self._probed)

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
        self.count = max(count, self.count)
        self.state_error()

    def state_error(self) -> None:
        """Set `error`, from all causes."""
        self.sampling_error, self.probe_variance = self.judged()
        self.error = self.sampling_error.plus(self.step_error)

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
    goal: Callable[[_Ensemble], Error],
    budget: float,
) -> _Ensemble:
    """The first `count` pairs, in the coarsest steps whose error meets their `goal`.

    The same networks are trained in ever finer steps. Each refinement at least halves the error,
    so the gap between two bounds the finer one's, and twice the gap the coarser one's. Where the
    `budget` ends the search, `step_error` says what was reached.
    """
    coarse = make(pairs)
    coarse.grow(count, budget)
    for _ in range(round(math.log2(FINEST))):
        if (finer := coarse.pairs.finer()) is None:
            break
        fine = make(finer)
        fine.grow(count, budget)
        fine.spent = coarse.spent = fine.spent + coarse.spent
        gap = _step_gap(coarse.probed, fine.probed, fine.probe_variance)
        coarse.step_error, fine.step_error = gap.times(2), gap
        if np.less_equal(coarse.step_error, goal(coarse)).all():
            break
        coarse = fine
        if (
            np.less_equal(gap, goal(fine)).all()
            or fine.spent + 2 * count * fine.pair_work > budget / 2
        ):
            break
    coarse.state_error()
    return coarse


def _step_gap(coarse: PairOutputs, fine: PairOutputs, variance: Floats) -> Error:
    """How far apart the moments of the same networks are, at the worst stop.

    A network may stray without moving the ensemble, so only what the pairs share counts.
    """
    gaps = []
    for stop, reference in enumerate(variance):
        if (kept := informative(reference)).any():
            outputs = np.array([[each.plus[stop], each.minus[stop]] for each in (coarse, fine)])
            outputs = outputs[..., kept] / np.sqrt(reference[kept])
            squares = (outputs - outputs.mean(axis=(1, 2), keepdims=True)) ** 2
            gaps.append(
                [_shared(np.diff(each.mean(axis=1), axis=0)[0]) for each in (outputs, squares)]
            )
    return Error(*np.max(gaps, axis=0).tolist()) if gaps else EXACT


def _shared(differences: Floats) -> float:
    """The root mean square over cells of the expectation of `differences` (pairs, cells)."""
    mean = differences.mean(axis=0)
    noise = differences.var(axis=0, ddof=1).mean() / len(differences)
    return math.sqrt(max(np.mean(mean**2) - noise, mean.mean() ** 2))
