"""Real networks as routes: a few that infinite width guides, or many on their own."""

import contextlib
import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from widthwise.core.accuracy import Error
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.quotes import Quote
from widthwise.models.trees import entry
from widthwise.networks.algorithms import DirectOptimization, GradientDescent
from widthwise.networks.narrowing import narrowed
from widthwise.networks.network import Network
from widthwise.prior.kernels import kernel_work
from widthwise.routes.route import PILOT_WORK, POLISHING_WORK, Demand, Remedy, Route
from widthwise.simulate.trainers.ensemble import OVERRUN, PairEnsemble, with_settled_steps
from widthwise.simulate.trainers.integrator import pass_work
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.simulate.trainers.pilot import PilotGains
from widthwise.simulate.trainers.simulated import Gains, SimulatedEnsemble
from widthwise.simulate.trainers.trainer import Trainer
from widthwise.simulate.work import nominal_seconds, require_budget
from widthwise.training.guided.ensemble import GuidedEnsemble
from widthwise.training.guided.guide import Guide
from widthwise.training.guided.steps import GuidedSteps
from widthwise.training.problem import TrainingProblem

_MOST_RETRAINED, _MOST_PAIRS = 16, 2000
_FASTEST_GROWTH = 4
_GUESS_ERROR = 2.0
_LEAST_STEP_ERROR = 0.01
_NARROWEST, _FURTHEST_EXTRAPOLATION = 64, 1 / 16
# Descent counts as a flow up to this rate times the real NTK's largest eigenvalue.
_FLOWING = 1.5


class _NetworksRoute(Route[PairEnsemble]):
    """A pilot settles the steps, and then pairs are added until the error meets the tolerance."""

    kind = "networks"
    fewest_pairs: int
    typical_error: float  # of one pair, for a quote that cannot afford a pilot

    def __init__(self, problem: TrainingProblem, demand: Demand, executor: Executor | None) -> None:
        self.problem, self.demand, self.executor = problem, demand, executor
        self.ensemble: PairEnsemble | None = None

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
        while (
            count := min(
                self._affordable(ensemble, self._wanted(ensemble)), _FASTEST_GROWTH * ensemble.count
            )
        ) > ensemble.count:
            before = ensemble.spent
            try:
                ensemble.grow(count, OVERRUN * self.demand.budget - self.spent)
            finally:
                self.spent += ensemble.spent - before
        return ensemble

    def _pilot(self) -> PairEnsemble:
        """The first steps that will meet the tolerance or, failing that, the best."""
        (setup, each), budget = self._guess(), self.demand.budget
        require_budget(
            "Training the fewest real networks", setup + self.fewest_pairs * each, budget
        )
        self.spent, failure = setup, None
        found: list[PairEnsemble] = []
        for trainer in self._trainers():
            if (
                found or failure
            ) and self.spent + 3 * self.fewest_pairs * 2 * trainer.work > budget:
                break
            try:
                found.append(self._settled(trainer))
            except OutOfRange as error:
                failure = error
                continue
            if self._projected(found[-1]).error.worst <= self.demand.tolerance:
                break
        if not found:
            raise failure or OutOfRange("No steps apply.")
        self.ensemble = min(found, key=lambda each: self._projected(each).error.worst)
        return self.ensemble

    def _settled(self, trainer: Trainer) -> PairEnsemble:
        pairs = Pairs.of(trainer, self.problem.seed)
        cheap = min(min(POLISHING_WORK, self.demand.budget) / 20 / trainer.work, _MOST_RETRAINED)
        count = math.ceil(max(cheap, self.fewest_pairs) / pairs.batch_size) * pairs.batch_size
        left = self.demand.budget - self.spent
        made: list[PairEnsemble] = []

        def make(pairs: Pairs) -> PairEnsemble:
            made.append(self._ensemble(pairs))
            return made[-1]

        try:
            ensemble = with_settled_steps(make, pairs, count, _MOST_PAIRS, self._step_goal, left)
        except OutOfRange:
            self.spent += sum(each.spent for each in made)
            raise
        self.spent += ensemble.spent
        return ensemble

    def _step_goal(self, pilot: PairEnsemble) -> Error:
        """A share of the tolerance: less where that is cheap, more where sampling would hide it."""

        def sampling_error(work: float) -> np.ndarray:
            return np.array(pilot.sampling_error) * math.sqrt(pilot.count * pilot.pair_work / work)

        wanted = np.minimum(0.7 * self.demand.tolerance, sampling_error(POLISHING_WORK))
        # Finer steps halve their error and the networks: below this, that is a loss.
        hidden = np.maximum(
            math.sqrt(4 / 3) * sampling_error(self.demand.budget), _LEAST_STEP_ERROR
        )
        return Error(*np.maximum(wanted, np.minimum(hidden, self.demand.ceiling / 2)).tolist())

    def _needed_pairs(self, ensemble: PairEnsemble) -> float:
        """For the tolerance, if sampling error falls as the root of their number."""
        if ensemble.error.worst <= self.demand.tolerance:
            return ensemble.count
        for count in np.geomspace(ensemble.count + 1, 100 * _MOST_PAIRS, 64):
            if _error_at(ensemble, count).worst <= 0.95 * self.demand.tolerance:
                return math.ceil(count)
        return math.inf

    def _wanted(self, ensemble: PairEnsemble) -> float:
        needed = self._needed_pairs(ensemble)
        if needed == math.inf:  # until the sampling error is the smaller part
            rest = ensemble.error_with(Error(0, 0)).worst
            needed = ensemble.count * (2 * ensemble.sampling_error.worst / rest) ** 2
        polishing = ensemble.count + (POLISHING_WORK - self.spent) / ensemble.pair_work
        return max(needed, polishing if ensemble.sampling_error.worst > _LEAST_STEP_ERROR else 0)

    def _affordable(self, ensemble: PairEnsemble, wanted: float) -> int:
        """As near to `wanted` pairs as the budget and the memory go, in whole batches."""
        size = ensemble.pairs.batch_size
        most = ensemble.count + (self.demand.budget - self.spent) / ensemble.pair_work
        most = min(
            most, ensemble.room, max(_MOST_PAIRS, _MOST_PAIRS * 0.01 / self.demand.tolerance**2)
        )
        return max(
            size * min(math.ceil(min(wanted, most) / size), int(most / size)), ensemble.count
        )

    def _projected(self, ensemble: PairEnsemble) -> Quote:
        needed = self._needed_pairs(ensemble)
        count = self._affordable(ensemble, needed if needed < math.inf else self._wanted(ensemble))
        work, needed_work = (
            self.spent + (pairs - ensemble.count) * ensemble.pair_work for pairs in (count, needed)
        )
        note = f"{2 * count:,} networks, whose steps add {ensemble.step_error.worst:.2g}."
        return Quote(self.method, work, _error_at(ensemble, count), needed_work, note)


def _error_at(ensemble: PairEnsemble, pairs: float) -> Error:
    return ensemble.error_with(ensemble.sampling_error.times(math.sqrt(ensemble.count / pairs)))


class GuidedRoute(_NetworksRoute):
    """Where even the fewest networks are too dear, it trains narrower ones.

    Attributes:
        share: Their width, over the one asked for.
    """

    method = "guided"
    fewest_pairs, typical_error = 4, 0.2

    def __init__(
        self, problem: TrainingProblem, demand: Demand, executor: Executor | None, share: float = 0
    ) -> None:
        super().__init__(problem, demand, executor)
        self._given_share = share

    @functools.cached_property
    def share(self) -> float:
        """The largest power of a half at which a pilot fits in the budget; failing that, 1."""
        share = self._given_share or 1.0
        while not self._given_share and self.pilot_work(share) > self.demand.budget:
            share /= 2
            if share < _FURTHEST_EXTRAPOLATION or share * self.narrowest < _NARROWEST:
                return 1.0
        return share

    @functools.cached_property
    def narrowest(self) -> int:
        return min(each.fan_out for _, each in self._own_trainer.model.stacks[:-1])

    @functools.cached_property
    def guide(self) -> Guide:
        return Guide(self.problem)

    @functools.cached_property
    def setup_work(self) -> float:
        """That of the `guide`."""
        rows = len(self.problem.rows.x)
        entries = rows * (rows / 2 + 128)
        kernel = entries * kernel_work(self.problem.net, self.problem.x.shape[1:])
        return kernel + nominal_seconds(12 * rows**3, 0, 0)

    def trainer(self, share: float = 1.0) -> Trainer:
        """With the simulator's own steps."""
        if share == 1:
            return self._own_trainer
        try:
            return self._trainer_of(narrowed(self.problem.net, self.problem.x.shape[1:], share))
        except InvalidInput as error:  # a shortcut ties its width to the input's
            raise OutOfRange(
                "These networks are too large, and cannot be made narrower."
            ) from error

    def pilot_work(self, share: float) -> float:
        return self.setup_work + 1.5 * self.fewest_pairs * self._pair_work(self.trainer(share))

    def quote(self) -> Quote:
        if self.pilot_work(self.share) > min(PILOT_WORK, self.demand.budget):
            quote = super().quote()
        else:
            quote = self._projected(self._pilot())
        narrower = f" They have 1/{1 / self.share:g} of the width." * (self.share < 1)
        return quote._replace(note=quote.note + narrower)

    def remedies(self) -> list[Remedy]:
        """A time so short that plain steps are affordable, if it is not trivially short."""
        trainer = self._own_trainer
        if not self.demand.budget or self.problem.earlier or trainer.integrator.finer() is None:
            return []
        passes = self.demand.budget / (100 * pass_work(trainer.sizes))
        time = (passes / 12) ** 2 / trainer.guessed_stiffness
        time = 10.0 ** math.floor(math.log10(min(time, trainer.stops[-1] / 10)))
        if time * trainer.guessed_stiffness < 10 or self.setup_work > self.demand.budget / 4:
            return []
        return [Remedy(f"algorithm=GradientFlow(time={time:g})")]

    @functools.cached_property
    def _own_trainer(self) -> Trainer:
        return self._trainer_of(self.problem.net)

    def _trainer_of(self, net: Network) -> Trainer:
        problem = self.problem
        return Trainer(net, problem.x, problem.y, problem.algorithm, problem.ridge, problem.earlier)

    def _guess(self) -> tuple[float, float]:
        return self.setup_work, self._pair_work(self.trainer(self.share))

    def _pair_work(self, trainer: Trainer) -> float:
        """Guided steps take longer as the modes that are learned outnumber the neurons."""
        algorithm, sizes = self.problem.algorithm, trainer.sizes
        if isinstance(algorithm, DirectOptimization):
            return 2 * trainer.work
        span = min(algorithm.time * trainer.guessed_stiffness, 300 * sizes.rows)
        learned = sizes.outputs * min(sizes.rows, 1 + span / 10)
        crowding = learned / min(each.fan_out for _, each in trainer.model.stacks[:-1])
        steps = 4 + math.log1p(2 * span) * (1.2 + 0.8 * math.sqrt(crowding))
        return 2 * min(steps * GuidedSteps.work_of(sizes) / 2, trainer.work)

    def _trainers(self) -> Iterator[Trainer]:
        own, guide = self.trainer(self.share), self.guide
        own.require_room()
        if (guided := self._with_guided_steps(own, guide)) and 3 * guided.work < own.work:
            yield guided
        yield own

    def _with_guided_steps(self, own: Trainer, guide: Guide) -> Trainer | None:
        problem, algorithm = self.problem, self.problem.algorithm
        if isinstance(algorithm, DirectOptimization):
            return None
        counts, rows = problem.rows.counts, own.sizes.rows
        steps = GuidedSteps.of(
            guide.modes, counts, guide.gains, problem.ridge, algorithm.time, rows
        )
        if steps is None or 3 * own.using(steps, [algorithm.time]).work > own.work:
            return None
        first = own.reduced(entry(Pairs(own, problem.seed, 1).initial(range(1)), 0))
        descent = isinstance(algorithm, GradientDescent) and algorithm.rate
        if descent and not descent * (own.stiffness(first) + problem.ridge) < _FLOWING:
            return None
        steps = steps.for_stiffness(own.stiffness(first, steps.whitener))
        return None if steps is None else own.using(steps, [*problem.earlier, algorithm.time])

    def _ensemble(self, pairs: Pairs) -> GuidedEnsemble:
        return GuidedEnsemble(self.guide, self.share, self.executor, pairs)


class SimulatedRoute(_NetworksRoute):
    """Each row's own moments. It takes infinite width as a control variate where that is cheap."""

    method = "simulated"
    fewest_pairs, typical_error = 16, 1.3

    def __init__(self, guided: GuidedRoute) -> None:
        super().__init__(guided.problem, guided.demand, guided.executor)
        self._guided = guided

    def _guess(self) -> tuple[float, float]:
        """A guided pilot in the same steps has counted their work."""
        trainer, pilot = self._guided.trainer(), self._guided.ensemble
        trainer.require_room()
        counted = pilot and type(pilot.pairs.trainer.integrator) is type(trainer.integrator)
        return 0.0, max(2 * trainer.work, pilot.pair_work if pilot and counted else 0.0)

    def _trainers(self) -> Iterator[Trainer]:
        yield self._guided.trainer()

    def _ensemble(self, pairs: Pairs) -> SimulatedEnsemble:
        return SimulatedEnsemble(self.problem.x, self.problem.y, self._gains, self.executor, pairs)

    @functools.cached_property
    def _gains(self) -> Gains:
        if self._guided.setup_work < PILOT_WORK:
            with contextlib.suppress(OutOfRange):  # such as an activation that has no kernel
                return self._guided.guide.row_gains
        return PilotGains(self._guided.trainer(), self.problem.seed)
