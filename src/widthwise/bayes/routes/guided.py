"""Short chains as a route: they go on until their error meets the tolerance."""

import functools
import math
from concurrent.futures import Executor

from widthwise.bayes.guided.chains import Chains
from widthwise.bayes.guided.langevin import BIAS, STEPS, Langevin
from widthwise.bayes.guided.posterior import BATCHES, GuidedPosterior
from widthwise.bayes.problem import Problem
from widthwise.core.accuracy import Error, probe_rows
from widthwise.core.errors import OutOfRange
from widthwise.core.progress import progress
from widthwise.core.quotes import Quote
from widthwise.core.results import Posterior
from widthwise.routes.route import A_DAY, PILOT_WORK, POLISHING_WORK, TOLERANCE, Demand, Route

# Lengths count the calls of `Langevin.advance` that one chain makes. These figures trade work
# against refusals, on the cases of `validation.guided` and `benchmarks.guided`.
_FIRST_LENGTH, _LEAST_LENGTH, _AMPLE_LENGTH = 4, 8, 100
_SHORTEST_TIME = 6.0  # the prior's own period: a shorter chain cannot show how it wanders
# For a quote without draws: the error after a unit of time, and the step. Measured errors were
# between 0.3 and 1.5.
_USUAL_ERROR, _USUAL_STEP = 0.7, 0.15
# Up to so much work, the share of the tolerance to aim for, since the error is itself an estimate.
_AIMS = ((POLISHING_WORK, 0.35), (PILOT_WORK, 0.6), (A_DAY, 0.95))
_STANDSTILL = 0.85  # of the error at a quarter of the length, where mixing would leave a half
_BOLDER = 1.4  # on the `turn` of chains that must be short, whose noise hides their bias
_HOPELESS, _OVERRUN = 1.5, 1.3  # times the ceiling, and times the budget


class GuidedRoute(Route[Posterior]):
    """Four chains, which can show several modes; two where each must be short.

    Attributes:
        needed: The work that the pilot says the tolerance takes.
    """

    method = "guided"
    kind = "networks"

    def __init__(
        self, problem: Problem, demand: Demand, seed: int, executor: Executor | None, *, named: bool
    ) -> None:
        self.problem, self.demand, self.seed, self.executor = problem, demand, seed, executor
        self._named, self.needed = named, 0.0
        self._history: list[tuple[int, float]] = []  # the error at each length so far

    def quote(self) -> Quote:
        if (least := self.least_work) > self.demand.budget:
            note = f"Its shortest chains need about {least:,.0f} core-seconds."
            return Quote(self.method, needed=least * _AMPLE_LENGTH / _LEAST_LENGTH / 2, note=note)
        chains, (tolerance, ceiling, budget, _) = self._chains, self.demand
        pilot = min(PILOT_WORK, budget)
        while not self._is_long_enough() or self._projected(self._longest).worst > tolerance:
            if chains.work_until(length := max(2 * chains.length, _FIRST_LENGTH)) > pilot:
                break
            self._lengthen(length)
        wanted = self._length_for(_AIMS[-1][1] * tolerance)
        length, self.needed = min(wanted, self._longest), chains.work_until(wanted)
        note = f"{len(chains.each)} chains of {STEPS * length:,} steps."
        error = self._projected(length)
        if (excess := error.worst / ceiling) > 1 and 2 * chains.length < length:
            # So short a pilot still drifts, and often overstates the error by this much.
            error = error.times(max(0.99 / excess, 1 / _HOPELESS))
        return Quote(self.method, chains.work_until(length), error, self.needed, note)

    def fit(self) -> Posterior:
        if (least := self.least_work) > self.demand.budget:
            raise self._beyond_budget(least)
        chains, demand = self._chains, self.demand
        with progress("Sampling networks", min(demand.budget, A_DAY)) as advance:
            while (length := self._next_length()) > chains.length:
                advance(chains.work_until(length) - chains.spent)
                self._lengthen(length)
        if chains.fewest_draws < 2:
            raise self._beyond_budget(chains.work_until(self._length_for(demand.ceiling)))
        error = self._projected(chains.length)
        if self._is_stuck() and error.worst > demand.ceiling and not self._named:
            raise OutOfRange(
                f"The chains stay in different modes, with an error of {error.worst:.2g}: "
                f"tolerance={math.ceil(15 * error.worst) / 10:g} accepts that."
            )
        fit = GuidedPosterior(
            self.problem, chains, self._draws, self.seed, self.executor, demand.budget
        )
        brevity = math.sqrt(max(_SHORTEST_TIME / chains.time, 1))
        fit.error = error.times(brevity)
        return fit

    @functools.cached_property
    def least_work(self) -> float:
        """That of the shortest chains that are worth running."""
        work = 2 * _LEAST_LENGTH * self._langevin.work
        if work < 3 * self.demand.budget:  # float32, if it will do, takes far less
            self._langevin.target.calibrate()
        return 2 * _LEAST_LENGTH * self._langevin.work

    @functools.cached_property
    def _langevin(self) -> Langevin:
        return Langevin(self.problem.target(), min(self.demand.tolerance / TOLERANCE, 1.0))

    @functools.cached_property
    def _chains(self) -> Chains:
        langevin, count = self._langevin, 4
        if count * _AMPLE_LENGTH * langevin.work > self.demand.budget:
            langevin, count = Langevin(langevin.target, _BOLDER * langevin.turn), 2
        # Thinning to so many draws adds under half of the tolerance, whatever the network.
        draws = math.ceil(20 / min(self.demand.tolerance, TOLERANCE) ** 2)
        return Chains(langevin, probe_rows(self.problem.x), count, draws, self.seed)

    @property
    def _draws(self) -> int:
        return BATCHES * math.ceil(self._chains.fewest_draws / BATCHES)

    @property
    def _longest(self) -> int:
        """The length that the budget allows; without one, a day's."""
        return self._length_after(min(self.demand.budget, A_DAY))

    def _length_after(self, work: float) -> int:
        chains = self._chains
        each = chains.work_until(chains.length + 1) - chains.spent
        return chains.length + max(int((work - chains.spent) / each), 0)

    def _lengthen(self, length: int) -> None:
        self._chains.lengthen(length, self.executor)
        self.spent = self._chains.spent
        if self._is_long_enough():
            self._history.append((length, self._projected(length).worst))

    def _is_stuck(self) -> bool:
        """Whether the error has stood still, as it does for chains in different modes."""
        if self.spent < max(PILOT_WORK, self.demand.budget / 5) or not self._history:
            return False
        length, error = self._history[-1]
        earlier = [before for then, before in self._history if 4 * then <= length]
        return length >= _AMPLE_LENGTH and bool(earlier) and error > _STANDSTILL * earlier[-1]

    def _next_length(self) -> int:
        chains = self._chains
        wanted = max(2 * chains.length, _FIRST_LENGTH)
        if self._is_long_enough():
            hope = self._projected(self._longest).worst / self.demand.ceiling
            if (hope > _HOPELESS or self._is_stuck()) and not self._named:
                return chains.length
            needed = max(
                min(self._length_for(aim * self.demand.tolerance), self._length_after(work))
                for work, aim in _AIMS
            )
            if needed <= chains.length:
                return chains.length
            wanted = min(wanted, max(needed, math.ceil(1.15 * chains.length)))
            if hope > 1 and chains.length >= self._longest and not self._named:
                # A refusal now would waste all the work, so a near miss may overrun a little.
                overrun = self._length_after(_OVERRUN * self.demand.budget)
                near = self._projected(overrun).worst <= self.demand.ceiling
                return min(wanted, overrun) if near else chains.length
        return min(wanted, self._longest)

    def _is_long_enough(self) -> bool:
        return self._chains.time >= _SHORTEST_TIME and self._chains.fewest_draws >= BATCHES

    def _noise(self) -> tuple[Error, float]:
        """The sampling error at some length; it falls as the root of that."""
        chains = self._chains
        if chains.fewest_draws < 2:
            step = chains.step if chains.length else _USUAL_STEP
            each = _USUAL_ERROR / math.sqrt(len(chains.each) * STEPS * step)
            return Error(each, each), 1.0
        return chains.noise(self._draws), chains.length

    def _projected(self, length: int) -> Error:
        noise, then = self._noise()
        return noise.times(math.sqrt(then / length)).plus(
            Error(BIAS, BIAS).times(self._chains.langevin.turn)
        )

    def _length_for(self, error: float) -> int:
        noise, then = self._noise()
        room = max(error**2 - (BIAS * self._chains.langevin.turn) ** 2, error**2 / 4)
        length = math.ceil(then * noise.worst**2 / room)
        return max(length, self._chains.length, _LEAST_LENGTH)

    def _beyond_budget(self, work: float) -> OutOfRange:
        return OutOfRange(
            f"Short chains need about {work:,.0f} core-seconds, and the budget is "
            f"{self.demand.budget:g}: use budget={math.ceil(3 * max(work, self.demand.budget))}."
        )
