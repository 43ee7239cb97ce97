"""The exact posterior of a real network, by several chains of Hamiltonian Monte Carlo."""

import functools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.accuracy import probe_rows, relative_error
from widthwise.core.arrays import Floats, blocks
from widthwise.core.checks import as_count, as_number, as_rows, as_targets
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import as_executor, if_open, run_tasks
from widthwise.core.progress import progress
from widthwise.core.work import require_budget
from widthwise.networks.activations import has_corner
from widthwise.networks.network import Network, as_network
from widthwise.simulate.sampling.averages import Averages
from widthwise.simulate.sampling.chains import WARM_UP, Sampler, StoredDraws
from widthwise.simulate.sampling.diagnostics import BATCHES, mixing, series_error, standard_error
from widthwise.simulate.sampling.drawn import KEPT_BYTES, DrawnPosterior
from widthwise.simulate.sampling.evidence import log_evidence
from widthwise.simulate.sampling.hamiltonian import MOST_STEPS, Chain, from_prior
from widthwise.simulate.sampling.marginal import Position
from widthwise.simulate.sampling.target import Target

_CHECKED_DRAWS = 256
_ROUNDS = 8
_EVIDENCE_BUDGETS = 2
_PROBES = 8
_LARGEST_RHAT = 1.05
_LEAST_EFFECTIVE_DRAWS = 100
# Each thinning in turn, if the R-hat that the one before it left is below this.
_ATTEMPTS = ((1, math.inf), (3, math.inf), (9, 1.25))
_SHORTEST_TRAJECTORY = 0.3
_REMEDY = "use more noise, fewer rows or a wider network, or set output_scale nearer the targets'."


def posterior(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    executor: Executor | None = None,
    budget: float = math.inf,
) -> "SimulatedPosterior":
    """Sample the hidden weights of a real network given data, with the readout integrated out.

    Args:
        noise: The variance of the likelihood. 0 needs a last layer that can fit every row.
        draws: How many to average over, from all chains together; rounded up. Chains that mix
            slowly make up to nine moves a draw.
        executor: Where to run the chains; by default on this machine's cores.
        budget: Refuse once the counted work, in the units of `posterior_work`, would pass this.
            The evidence, if it is asked for, may spend twice as much.

    Raises:
        OutOfRange: The chains have not mixed.
    """
    net, x = as_network(net), as_rows(x)
    y = as_targets(y, len(x))
    target = Target(net, x, y, as_number(noise, "noise", at_least=0))
    chains = as_count(chains, "chains", at_least=2)
    each = BATCHES * math.ceil(as_count(draws, "draws") / chains / BATCHES)
    seed = as_count(seed, "seed", at_least=0)
    budget = as_number(budget, "budget", above=0, infinite=True)
    return SimulatedPosterior(target, x, y, chains, each, seed, as_executor(executor), budget)


def posterior_work(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
    draws: int = 1000,
    chains: int = 4,
) -> float:
    """Roughly the core-seconds that `posterior` needs, from sizes and the noise alone."""
    net, x = as_network(net), as_rows(x)
    y = as_targets(y, len(x))
    target = Target(net, x, y, as_number(noise, "noise", at_least=0))
    signal = float(np.mean(y**2)) or 1.0
    stiffness = y.size * signal / max(noise, 1e-3 * signal) / target.model.narrowest
    kicks = 2 + (5 if any(map(has_corner, net.activations)) else 2) * math.sqrt(stiffness)
    moves = as_count(draws, "draws") + as_count(chains, "chains") * WARM_UP
    return target.work(moves, moves * min(kicks, MOST_STEPS))


class SimulatedPosterior(DrawnPosterior):
    """Draws of a real network from its posterior.

    At most 280 MB of draws are kept. Any others are made by each `predict`, so memory stays
    bounded; ask for all test rows in one call.

    Attributes:
        rhat, effective_draws: The largest split R-hat and the least effective sample size of the
            likelihood, and of the prediction at points between training rows.
    """

    def __init__(
        self,
        target: Target,
        x: Floats,
        y: Floats,
        chains: int,
        each: int,
        seed: int,
        executor: Executor | None,
        budget: float,
    ) -> None:
        super().__init__(target, x, y, (chains, each), executor)
        self._seed, self._budget = seed, budget
        target.calibrate()
        probes = probe_rows(x, _PROBES)
        states = [from_prior(target, (seed, 0, chain)) for chain in range(chains)]
        self.rhat, self.effective_draws = 1.0, 0.0
        for thinning, tolerable in _ATTEMPTS:
            if self.rhat > tolerable:
                break
            self._sampler = Sampler(target, probes, thinning)
            states = self._sample(states)
            enough = min(_LEAST_EFFECTIVE_DRAWS, self.draws / 4)
            if self.rhat <= _LARGEST_RHAT and self.effective_draws >= enough:
                return
        raise OutOfRange(
            f"The chains have not mixed (R-hat {self.rhat:.3g}, {self.effective_draws:.0f} "
            f"effective draws): ask for more draws, {_REMEDY}"
        )

    def _measure_evidence(self) -> tuple[float, float]:
        target, budget = self._target, _EVIDENCE_BUDGETS * self._budget
        return log_evidence(target, self.draws, self._seed, if_open(self._executor), budget)

    def _sample(self, states: list[Chain]) -> list[Chain]:
        """Warm up, then draw all that can be kept, and at least enough to judge the mixing."""
        sampler, target = self._sampler, self._target
        room = int(KEPT_BYTES / (2 * target.size + 1000) / len(states))
        checked = min(self._each, max(room // BATCHES * BATCHES, _CHECKED_DRAWS))
        series = []
        with progress("Sampling networks", WARM_UP + checked * sampler.thinning) as advance:
            for block in blocks(WARM_UP, WARM_UP // 3):
                before = states
                states = self._each_chain(sampler.warm_up, [block], states)
                self._require_hope(before, states, WARM_UP - block.stop)
                advance(WARM_UP // 3)
            self._records = [StoredDraws([], state) for state in states]
            for block in blocks(checked, BATCHES * math.ceil(checked / BATCHES / _ROUNDS)):
                draws, keep = block.stop - block.start, room - block.start
                results = self._each_chain(sampler.record, [draws, keep], states)
                states = [state for state, _, _ in results]
                series.append([values for _, _, values in results])
                if keep > 0:
                    self._records = [
                        StoredDraws(old.kept + new.kept, new.resume)
                        for old, (_, new, _) in zip(self._records, results, strict=True)
                    ]
                advance(draws * sampler.thinning)
        self._judge(np.concatenate(series, axis=1))
        return states

    def _judge(self, series: Floats) -> None:
        """From each draw's likelihood, and its means and variances at the probes."""
        self.rhat, self.effective_draws = mixing(series)
        means, variances = np.split(series[..., 1:], 2, axis=-1)
        spreads = variances + (means - means.mean(axis=(0, 1))) ** 2
        error = relative_error(series_error(means), series_error(spreads), spreads.mean((0, 1)))
        self.error = error.times(math.sqrt(series.shape[1] / self._each))

    def _each_chain(self, function: Callable, arguments: list, states: list[Chain]) -> list:
        task = functools.partial(function, *arguments)
        return list(
            run_tasks(task, states, self._executor, "Sampling networks", self._target.floats)
        )

    def _require_hope(self, before: list[Chain], after: list[Chain], warming: int) -> None:
        """Stop during the warm-up if the draws cannot mix, or cannot be afforded."""
        if not all(np.isfinite(chain.log_likelihood) for chain in after) or (
            np.median([chain.step for chain in after]) * MOST_STEPS < _SHORTEST_TRAJECTORY
        ):
            raise OutOfRange(f"The chains cannot mix, as the posterior is too narrow: {_REMEDY}")
        (moves_before, kicks_before), (moves, kicks) = (
            np.sum([(chain.moves, chain.kicks) for chain in chains], axis=0)
            for chains in (before, after)
        )
        ahead = warming * len(after) + self.draws * self._sampler.thinning
        kicks += ahead * (kicks - kicks_before) / (moves - moves_before)
        work = self._target.work(moves + ahead, kicks)
        require_budget("Sampling real networks", work, self._budget)

    def _averages(self, x_test: Floats, covariance: bool) -> Iterable[Averages]:
        all_kept = len(self._records[0].kept) * self._target.block == self._each
        average = functools.partial(self._sampler.average, x_test, covariance, self._each)
        executor = None if all_kept else if_open(self._executor)
        return run_tasks(average, self._records, executor, "Predicting", self._target.floats)

    def _standard_error(self, batch_means: Floats) -> Floats:
        return standard_error(batch_means)

    def _kept_blocks(self) -> list[Position]:
        return [block for record in self._records for block in record.kept]

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {
            "effective_draws": f"{self.effective_draws:.0f}",
            "rhat": f"{self.rhat:.3f}",
        }
