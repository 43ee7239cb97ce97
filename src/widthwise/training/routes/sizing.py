"""How many pairs an ensemble should have, and how fine its steps should be."""

import math
from typing import NamedTuple

import numpy as np

from widthwise.core.accuracy import EXACT, Error
from widthwise.core.quotes import Quote
from widthwise.routes.route import POLISHING_WORK, TOLERANCE, Demand
from widthwise.simulate.trainers.ensemble import PairEnsemble

MOST_PAIRS = 2000  # at the default tolerance: more would only slow every prediction
_NEGLIGIBLE = 0.01
_STEP_SHARE = 0.7  # of the tolerance, which leaves as much to sampling
_AIM = 0.95  # of the tolerance, since the error is itself an estimate


class Sizing(NamedTuple):
    """An ensemble, once `spent` of the budget is gone. Sampling error falls as 1 / sqrt(pairs)."""

    ensemble: PairEnsemble
    demand: Demand
    spent: float

    @property
    def needed(self) -> float:
        """The pairs that meet the tolerance; infinite if other errors already pass it."""
        ensemble, tolerance = self.ensemble, self.demand.tolerance
        if ensemble.error.worst <= tolerance:
            return ensemble.count
        counts = np.geomspace(ensemble.count + 1, 100 * MOST_PAIRS, 64)
        enough = (n for n in counts if self._error_with(n).worst <= _AIM * tolerance)
        return float(np.ceil(next(enough, math.inf)))

    @property
    def planned(self) -> int:
        """The pairs to grow to, in whole batches, as far as the budget and the memory go."""
        ensemble, wanted = self.ensemble, self.needed
        if wanted == math.inf:  # until the sampling error is the smaller part
            rest = max(ensemble.error_with(EXACT).worst, _NEGLIGIBLE)
            wanted = ensemble.count * min(2 * ensemble.sampling_error.worst / rest, 100) ** 2
        if ensemble.sampling_error.worst > _NEGLIGIBLE:
            wanted = max(wanted, self._pairs_for(POLISHING_WORK))
        useful = MOST_PAIRS * max(TOLERANCE / self.demand.tolerance, 1) ** 2
        most = min(self._pairs_for(self.demand.budget), ensemble.room, useful)
        size = ensemble.pairs.batch_size
        return max(size * min(math.ceil(wanted / size), int(most / size)), ensemble.count)

    @property
    def quote(self) -> Quote:
        ensemble, planned = self.ensemble, self.planned
        work, needed = (
            self.spent + (pairs - ensemble.count) * ensemble.pair_work
            for pairs in (planned, self.needed)
        )
        note = f"{2 * planned:,} networks, whose steps add {ensemble.step_error.worst:.2g}."
        return Quote(ensemble.method, work, self._error_with(planned), needed, note)

    @property
    def step_goal(self) -> Error:
        """A share of the tolerance: less where that is cheap, more where sampling would hide it."""
        ensemble, (tolerance, ceiling, budget, _) = self.ensemble, self.demand
        for_unit_work = np.multiply(
            ensemble.sampling_error, (ensemble.count * ensemble.pair_work) ** 0.5
        )
        polished, reachable = (for_unit_work / math.sqrt(work) for work in (POLISHING_WORK, budget))
        if reachable.max() > 2 * ceiling:  # no steps would do, so refuse soon
            return Error(math.inf, math.inf)
        # Finer steps halve their error, and the networks too: below this, that is a loss.
        hidden = np.clip(math.sqrt(4 / 3) * reachable, min(_NEGLIGIBLE, ceiling / 2), ceiling / 2)
        return Error(*np.maximum(np.minimum(polished, _STEP_SHARE * tolerance), hidden).tolist())

    def _pairs_for(self, work: float) -> float:
        return self.ensemble.count + (work - self.spent) / self.ensemble.pair_work

    def _error_with(self, pairs: float) -> Error:
        sampling = self.ensemble.sampling_error.times(math.sqrt(self.ensemble.count / pairs))
        return self.ensemble.error_with(sampling)
