"""What the routes that train real networks share."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor

from widthwise.core.accuracy import EXACT, Error
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.work import require_budget
from widthwise.routes.route import LOOSEST_TOLERANCE, POLISHING_WORK, Demand, Route
from widthwise.simulate.trainers.ensemble import OVERRUN, PairEnsemble, with_settled_steps
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.simulate.trainers.trainer import Trainer
from widthwise.training.problem import TrainingProblem
from widthwise.training.routes.sizing import MOST_PAIRS, Sizing

_MOST_RETRAINED = 16
_FASTEST_GROWTH = 4
_GUESS_ERROR = 2.0  # the factor by which work from sizes alone may be off


class NetworksRoute(Route[PairEnsemble]):
    """A pilot settles the steps, and then pairs are added until the error meets the tolerance."""

    kind = "networks"
    fewest_pairs: int
    typical_error: float  # of one pair, for a quote that cannot afford a pilot

    def __init__(self, problem: TrainingProblem, demand: Demand, executor: Executor | None) -> None:
        self.problem, self.demand, self.executor = problem, demand, executor
        self.ensemble: PairEnsemble | None = None
        self._unaffordable = math.inf  # the work of a pair in steps that had to be left untried

    @abstractmethod
    def _guess(self) -> tuple[float, float]:
        """From sizes: the work of setting up, and that of one pair."""

    @abstractmethod
    def _trainers(self) -> Iterator[Trainer]:
        """The steps to try, in turn."""

    @abstractmethod
    def _ensemble(self, pairs: Pairs) -> PairEnsemble:
        """One without networks."""

    def quote(self) -> Quote:
        """From sizes alone."""
        (setup, each), (tolerance, _, budget, _) = self._guess(), self.demand
        least = setup + 1.5 * self.fewest_pairs * each
        wanted = max((self.typical_error / tolerance) ** 2, self.fewest_pairs)
        needed = least + (wanted - self.fewest_pairs) * each
        # A budget that is advised must cover a wrong guess too.
        advised = max(_GUESS_ERROR * needed, POLISHING_WORK)
        if least > budget:
            note = f"Its fewest networks need about {least:,.0f} core-seconds."
            return Quote(self.method, needed=advised, note=note)
        pairs = min(wanted, self.fewest_pairs + (budget - least) / each)
        error = min(
            self.typical_error / math.sqrt(pairs), tolerance if pairs == wanted else math.inf
        )
        return Quote(
            self.method, min(needed, budget), Error(error, error), advised, "From sizes alone."
        )

    def fit(self) -> PairEnsemble:
        ensemble = self.ensemble or self._pilot()
        while (planned := self._sizing(ensemble).planned) > ensemble.count:
            if ensemble.error_with(EXACT).worst > max(self.demand.ceiling, LOOSEST_TOLERANCE):
                break  # no number of networks would make an answer of it
            before, left = ensemble.spent, OVERRUN * self.demand.budget - self.spent
            try:
                ensemble.grow(min(planned, _FASTEST_GROWTH * ensemble.count), left)
            finally:
                self.spent += ensemble.spent - before
        return ensemble

    def outcome(self, quote: Quote) -> str:
        return self._sizing(self.ensemble).quote.note if self.ensemble else quote.note

    def budget_needed(self, quote: Quote) -> float:
        """Where rows differ too much to be pooled, a few hundred pairs in fine steps will do."""
        loose = self.demand.ceiling >= LOOSEST_TOLERANCE
        needed = quote.needed
        if self.ensemble:  # only a part of its error falls with more networks
            needed = max(needed, self._sizing(self.ensemble).quote.needed)
        return min(needed, 300 * self._unaffordable if loose else math.inf)

    def _sizing(self, ensemble: PairEnsemble) -> Sizing:
        return Sizing(ensemble, self.demand, self.spent)

    def _pilot(self) -> PairEnsemble:
        """The first steps that will meet the tolerance or, failing that, the best."""
        (setup, each), budget = self._guess(), self.demand.budget
        require_budget(
            "Training the fewest networks", setup + self.fewest_pairs * each / _GUESS_ERROR, budget
        )
        self.spent = setup
        found: list[PairEnsemble] = []
        for trainer in self._trainers():
            runs = 1 if trainer.integrator.finer() is None else 3
            work = self.spent + runs * self.fewest_pairs * 2 * trainer.work
            try:
                if work > _GUESS_ERROR * budget or (found and work > budget):
                    self._unaffordable = 2 * trainer.work
                    require_budget(
                        "Training the fewest networks in steps that will do", work, budget
                    )
                found.append(self._settled(trainer))
            except OutOfRange as error:
                failure = error
                continue
            if self._sizing(found[-1]).quote.error.worst <= self.demand.tolerance:
                break
        if not found:
            raise failure
        self.ensemble = min(found, key=lambda each: self._sizing(each).quote.error.worst)
        return self.ensemble

    def _settled(self, trainer: Trainer) -> PairEnsemble:
        pairs, left = Pairs.of(trainer, self.problem.seed), self.demand.budget - self.spent
        cheap = min(min(POLISHING_WORK, left) / 20 / trainer.work, _MOST_RETRAINED)
        count = math.ceil(max(cheap, self.fewest_pairs) / pairs.batch_size) * pairs.batch_size
        made: list[PairEnsemble] = []

        def make(pairs: Pairs) -> PairEnsemble:
            made.append(self._ensemble(pairs))
            return made[-1]

        def goal(pilot: PairEnsemble) -> Error:
            return self._sizing(pilot).step_goal

        try:
            ensemble = with_settled_steps(make, pairs, count, MOST_PAIRS, goal, left)
        except OutOfRange:
            self.spent += sum(each.spent for each in made)
            raise
        self.spent += ensemble.spent
        return ensemble
