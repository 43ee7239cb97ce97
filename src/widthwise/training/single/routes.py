"""The routes to one trained network: two formulas, and really training it."""

import functools
import math
from collections.abc import Callable

from widthwise.core.accuracy import EXACT, UNKNOWN, Error
from widthwise.core.arrays import Floats
from widthwise.core.errors import Hopeless
from widthwise.core.quotes import Quote
from widthwise.core.work import require_budget
from widthwise.models.trees import entry
from widthwise.routes.route import POLISHING_WORK, QUICK_WORK, Demand, Route
from widthwise.simulate.trainers.integrator import pass_work
from widthwise.simulate.trainers.trainer import Given, Trainer
from widthwise.training.single import jets, rehearsal, series
from widthwise.training.single.fit import SingleFit
from widthwise.training.single.problem import SingleProblem

METHODS = ("auto", "first-order", "linear", "simulated")
# Of the rehearsal's departure from the frozen NTK: the share that may be its own error, and the
# size past which it cannot be trusted. `python -m validation.single_network` checks both.
_DOUBT, _FURTHEST = 0.2, 0.5
_STEP_TOLERANCE = 0.0125
_NEGLIGIBLE = 1e-3


class Judge:
    """States the error of a formula, from one rehearsal that all share."""

    def __init__(self, problem: SingleProblem) -> None:
        self.problem = problem

    @functools.cached_property
    def linear(self) -> series.Series:
        return series.linear(self.problem)

    @functools.cached_property
    def departure(self) -> Error:
        """How far training is from the frozen NTK."""
        found = self._distance(self.linear)
        return found if found.mean <= _FURTHEST else UNKNOWN

    def error(self, formula: series.Series) -> Error:
        return self._distance(formula).plus(self.departure.times(_DOUBT))

    def _distance(self, formula: series.Series) -> Error:
        return self.problem.error(formula.terms(self.problem.probes).sum(0), self._rehearsed)

    @functools.cached_property
    def _rehearsed(self) -> Floats:
        problem = self.problem
        return problem.at_probes(problem.start.moved(rehearsal.rehearsed(problem)))


class FormulaRoute(Route[SingleFit]):
    """Its error is known only once it has been worked out, so a quote does that if it is cheap."""

    kind = "theory"

    def __init__(
        self, method: str, judge: Judge, demand: Demand, check: Callable[[], None]
    ) -> None:
        """`check` refuses a network for which the formula has no meaning."""
        self.method, self._judge, self._demand, self._check = method, judge, demand, check

    def quote(self) -> Quote:
        if (work := self._work()) > max(QUICK_WORK, self._demand.budget / 3):
            return Quote(self.method, work, note="Too dear to try.")
        try:
            self._check()
            if math.isnan(self._judge.departure.mean):
                return self.declined("Training changes the NTK too much.")
        except Hopeless as limit:  # a real network may survive a step that the frozen NTK does not
            return self.declined(str(limit))
        return Quote(self.method, work, self._fit.error)

    def fit(self) -> SingleFit:
        return self._fit

    @functools.cached_property
    def _fit(self) -> SingleFit:
        self._check()
        problem = self._judge.problem
        formula = self._judge.linear if self.method == "linear" else series.first_order(problem)
        fit = SingleFit(problem, self.method, formula)
        fit.error, self.expansion_parameter = self._judge.error(formula), fit.expansion_parameter
        return fit

    def _work(self) -> float:
        """An interval takes 4 passes in the rehearsal, and about 20 in the formula."""
        problem = self._judge.problem
        span = getattr(problem.algorithm, "time", 0) * problem.stiffness
        octaves = math.log2(4 + min(1e3 * len(problem.counts), span))
        passes = 4 * rehearsal.PER_OCTAVE + 20 * series.PER_OCTAVE * (self.method != "linear")
        return problem.modes_work + octaves * passes * pass_work(problem.sizes)


class SimulatedRoute(Route[SingleFit]):
    """Descent is exact. A flow takes finer steps until two runs agree."""

    method = "simulated"
    kind = "networks"

    def __init__(self, problem: SingleProblem, demand: Demand) -> None:
        self._problem, self._demand = problem, demand

    def quote(self) -> Quote:
        exact = self._trainer.integrator.finer() is None
        work = self._trainer.work * (2 if exact else 6)
        if work > self._demand.budget:
            note = f"It needs about {work:,.0f} core-seconds."
            return Quote(self.method, needed=work, note=note)
        return Quote(self.method, work, Error(0.0 if exact else self._demand.tolerance, 0.0), work)

    def fit(self) -> SingleFit:
        problem, trainer, (tolerance, _, budget, _) = self._problem, self._trainer, self._demand
        require_budget("Training this network", self.quote().needed, budget)
        trainer.require_room()
        network, work = self._trained(trainer)
        error = EXACT if trainer.integrator.finer() is None else UNKNOWN
        while (finer := trainer.integrator.finer()) is not None:
            trainer, coarse = trainer.using(finer), problem.at_probes(network)
            network, work = self._trained(trainer)
            error = problem.error(coarse, problem.at_probes(network))
            cheap = self.spent + 2 * work < POLISHING_WORK
            if error.worst <= min(tolerance / 2, _NEGLIGIBLE if cheap else math.inf):
                break
            if self.spent + 2 * work > budget or finer.is_finest:
                break
        fit = SingleFit(problem, self.method, network)
        fit.error = error
        return fit

    @functools.cached_property
    def _trainer(self) -> Trainer:
        problem = self._problem
        given = Given(
            problem.start.model, problem.sizes, problem.may_have_corner, problem.stiffness
        )
        return Trainer(given, problem.x, problem.y, problem.algorithm, tolerance=_STEP_TOLERANCE)

    def _trained(self, trainer: Trainer) -> tuple[jets.Start, float]:
        start, left = self._problem.start, self._demand.budget - self.spent
        trained = trainer.train(entry(start.parameters, None), 1, left)
        self.spent += trained.work
        return start._replace(parameters=entry(trained.weights, (0, 0))), trained.work
