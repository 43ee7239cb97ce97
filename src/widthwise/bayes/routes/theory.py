"""The resummed 1/width theory as a route."""

import dataclasses
import functools
import math

import numpy as np

from widthwise.bayes.corrected import THRESHOLD, Remainder, Resummed
from widthwise.bayes.first_order.expansion import pilot_work, require_room, truncation
from widthwise.bayes.problem import Problem
from widthwise.bayes.scale_mixture import deep_linear_posterior, is_exactly_solved
from widthwise.core.accuracy import EXACT
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.results import Posterior
from widthwise.prior.response import require_plain_layers
from widthwise.routes.route import PILOT_WORK, QUICK_WORK, Demand, Remedy, Route, exact
from widthwise.routes.sampling import sampling_quote

_WIDEST = 2**20  # no wider network is worth suggesting
_MOST_WIDTHS_TRIED = 6
_FEWEST_ROWS = 64
_SAFE_SHARE = 0.75  # of a limit, since a pilot's figures are noisy


class ResummedRoute(Route[Posterior]):
    """Its error follows from the expansion parameter. Asked for by name, it has a threshold."""

    method = "resummed"
    kind = "theory"

    def __init__(self, problem: Problem, demand: Demand, seed: int, *, named: bool) -> None:
        self._problem, self._demand, self._seed, self._named = problem, demand, seed, named
        self._noise = EXACT  # after a unit of work

    def quote(self) -> Quote:
        problem = self._problem
        if not problem.has_theory:
            return self.declined("The 1/width theory reads only Dense layers that agree.")
        if is_exactly_solved(problem):
            return Quote(self.method, 0.0, EXACT, 0.0)
        self._diagnose()
        size, setup = self.expansion_parameter, pilot_work(problem.mlp, len(problem.x))
        if not math.isfinite(size + self._noise.worst):
            return self.declined(self._note)
        quote = sampling_quote(self.method, self._noise, truncation(size), 1.0, self._demand)
        return quote._replace(work=setup + quote.work, needed=setup + quote.needed, note=self._note)

    def fit(self) -> Posterior:
        if is_exactly_solved(self._problem):
            return exact(deep_linear_posterior(self._problem))
        expansion = self._remainder.expansion
        limit = THRESHOLD if self._named else self._demand.ceiling / truncation(1.0).worst
        expansion.refine(self._demand, limit)
        self.expansion_parameter, self._noise = expansion.size(), expansion.noise_after(1.0)
        if self._named and not self.expansion_parameter <= THRESHOLD:
            remedies = self.remedies()
            raise OutOfRange(
                "The network is too narrow for theory on these data: the expansion parameter is "
                f"{self.expansion_parameter:.2g}, above {THRESHOLD}. Use "
                f'{"".join(f"{remedy.text}, or " for remedy in remedies)}method="auto".',
                remedies[0].width if remedies else None,
            )
        return Resummed(self._remainder)

    def outcome(self, quote: Quote) -> str:
        return self._note if self.expansion_parameter else quote.note

    def remedies(self) -> list[Remedy]:
        """A power of two at which a first sample shows a safely small, resolvable correction.

        It falls as 1 / width only once the data no longer move the scale, so guesses are tried.
        """
        if not self.expansion_parameter + self._noise.worst:  # width is not what it lacks
            return []
        problem, factor = self._problem, self._widening()
        width = min(problem.mlp.widths or (1,))
        tries = np.clip(
            PILOT_WORK // pilot_work(problem.mlp, self._pilots[0]), 1, _MOST_WIDTHS_TRIED
        )
        while (guess := width * max(factor, 2) * (1 if tries else 2)) <= _WIDEST:
            width = 2 ** math.ceil(math.log2(guess))
            if tries:
                wider = dataclasses.replace(problem, net=problem.mlp.replace(width=width))
                route = ResummedRoute(wider, self._demand, self._seed, named=self._named)
                route._diagnose()
                factor = route._widening()
            if factor <= 1 or not tries:
                return [Remedy(f"a width of {width:,} or more", width)]
            tries -= 1
        return []

    @functools.cached_property
    def _remainder(self) -> Remainder:
        return Remainder(self._problem, self._seed)

    @property
    def _note(self) -> str:
        size = self.expansion_parameter
        start = "The network is too narrow for theory: the" if size > 1 else "The"
        return f"{start} expansion parameter is {size:.2g}."

    @functools.cached_property
    def _pilots(self) -> list[int]:
        """How many rows each takes: all, if that is quick or nothing else may answer."""
        net, total = self._problem.mlp, len(self._problem.x)
        if self._named or not self._demand.budget or pilot_work(net, total) <= PILOT_WORK:
            return [total]
        rows = total
        while rows > _FEWEST_ROWS and pilot_work(net, rows) > PILOT_WORK / 8:
            rows = math.ceil(rows / 2)
        # A long set-up is worth a second look, from nearer.
        return [rows, total // 3] if 6 * rows < total else [rows]

    def _diagnose(self) -> None:
        """Set the expansion parameter and the noise, if need be from samples of the rows."""
        problem, total = self._problem, len(self._problem.x)
        require_plain_layers(problem.mlp)
        require_room(problem.mlp, total)
        # The correction grows at least about as the root of the rows, and so does a neuron's noise,
        # while its work grows as their square.
        power, seen = 0.5, []
        for rows in self._pilots:
            kept = np.random.default_rng(0).permutation(total)[:rows]
            fewer = dataclasses.replace(problem, x=problem.x[kept], y=problem.y[kept])
            expansion = (
                self._remainder if rows == total else Remainder(fewer, self._seed)
            ).expansion
            seen.append(size := expansion.size())
            if len(seen) > 1 and 0 < seen[0] < size:
                power = max(power, math.log(size / seen[0], rows / self._pilots[0]))
            self.expansion_parameter = size * (total / rows) ** power
            self._noise = expansion.noise_after(1.0).times((total / rows) ** 1.5)
            if not truncation(self.expansion_parameter).worst <= self._demand.ceiling:
                break

    def _widening(self) -> float:
        """The factor on the width at which theory should answer, since its errors fall with it."""
        error = truncation(self.expansion_parameter).plus(self._noise.times(QUICK_WORK**-0.5))
        excess = max(self.expansion_parameter / THRESHOLD, error.worst / self._demand.tolerance)
        return excess / _SAFE_SHARE
