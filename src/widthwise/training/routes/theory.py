"""First order in 1/width as a route: by sampled neurons or, for a few rows, by tensors."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from widthwise.core.accuracy import Error
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.results import Fit
from widthwise.networks.algorithms import GradientDescent, GradientFlow
from widthwise.networks.mlp import MLP, mlp_of
from widthwise.routes.route import PILOT_WORK, QUICK_WORK, Demand, Remedy, Route
from widthwise.routes.sampling import sampling_quote, wanted_work
from widthwise.training.flow.ensemble import FlowEnsemble
from widthwise.training.flow.expansion import FlowExpansion, setup_work
from widthwise.training.flow.sample import NeuronSample
from widthwise.training.problem import TrainingProblem
from widthwise.training.projectors import require_smooth

if TYPE_CHECKING:
    from widthwise.training.tensors.ensemble import TensorEnsemble

_SHARE_BY_PARAMETER, _SHARE_BY_SIZE = (2.0, 1.5), 0.3
_LEAST_SHARE = 0.1  # few nodes in time, and probes in place of test rows
_WIDEST_ADVISED = 2**17
_NEGLIGIBLE = 1e-5  # a sample that costs a second is worth it even for a very wide network


def truncation(correction: Error, parameter: float) -> Error:
    """The error of first order, from the size of its correction and the expansion parameter.

    The share that is left grows with both. `python -m validation.first_order` set the factors.
    """
    shares = np.multiply(_SHARE_BY_PARAMETER, parameter) + np.multiply(_SHARE_BY_SIZE, correction)
    return Error(
        *np.hypot(
            np.hypot(shares, _LEAST_SHARE) * correction, (parameter / 2) * (parameter / 2)
        ).tolist()
    )


class FirstOrderRoute(Route[Fit]):
    """`safe` keeps a variance positive where the formula as it stands would not."""

    method = "first-order"
    kind = "theory"

    def __init__(
        self, problem: TrainingProblem, demand: Demand, samples: int | None, *, safe: bool
    ) -> None:
        self._problem, self._demand, self._samples, self._safe = problem, demand, samples, safe

    def quote(self) -> Quote:
        work = setup_work(self._net, *self._problem.rows.y.shape)
        if self._demand.budget and work > PILOT_WORK * self._demand.effort:
            return Quote(self.method, work, note="Too many rows to try; budget=0 insists on it.")
        note = f"Its expansion parameter is {self._sample.parameter:.2g}."
        quote = self._quote(1.0)
        return quote._replace(work=work + quote.work, note=note)

    def fit(self) -> Fit:
        sample = self._sample
        with np.errstate(all="ignore"):
            sample.grow(self._samples, self._wanted_work)
        problem = self._problem
        fit = (
            FlowEnsemble(problem.x, problem.y, sample)
            if isinstance(sample, NeuronSample)
            else sample
        )
        fit.safe, fit.error = self._safe, self._truncation(1.0).plus(sample.noise)
        return fit

    def remedies(self) -> list[Remedy]:
        """The correction, its noise and the expansion parameter all fall as 1 / width."""
        if "_sample" not in vars(self):
            return []
        widths = self._net.widths or ()
        harmonic = len(widths) / sum(1 / width for width in widths)
        width = 2 ** math.ceil(math.log2(harmonic + 1))
        while width <= _WIDEST_ADVISED:
            # A pilot's figures are rough, so half the width should do as well.
            quote = self._quote(2 * harmonic / width)
            if quote.error.worst <= self._demand.tolerance and quote.work <= QUICK_WORK:
                return [Remedy(f"a width of {width:,} or more", width)]
            width *= 2
        return []

    @functools.cached_property
    def _net(self) -> MLP:
        problem = self._problem
        if (net := mlp_of(problem.net, problem.x.shape[1:])) is None:
            raise OutOfRange("The 1/width formula is for an MLP whose layers all agree.")
        require_smooth(net.phi)
        if problem.ridge:
            raise OutOfRange("The 1/width formula takes no ridge.")
        return net

    @functools.cached_property
    @np.errstate(all="ignore")  # an overflow shows in the expansion parameter
    def _sample(self) -> "NeuronSample | TensorEnsemble":
        """A pilot."""
        sample = self._pilot()
        if not math.isfinite(sample.parameter):
            raise OutOfRange("The 1/width correction overflows: rescale the inputs or the targets.")
        self.expansion_parameter = sample.parameter
        return sample

    def _pilot(self) -> "NeuronSample | TensorEnsemble":
        problem, algorithm = self._problem, self._problem.algorithm
        if isinstance(algorithm, GradientFlow):
            times, descent = [*problem.earlier, algorithm.time], None
        else:
            from widthwise.training.tensors.ensemble import TensorEnsemble  # slow to import

            try:
                return TensorEnsemble(self._net, problem.x, problem.y, algorithm, problem.seed)
            except OutOfRange:
                if not isinstance(algorithm, GradientDescent):
                    raise
            # Too many rows or too few steps for the tensors: small steps follow the flow.
            times, descent = [algorithm.time], algorithm
        return NeuronSample(
            FlowExpansion(self._net, problem.rows, np.array(times), problem.seed, descent)
        )

    def _truncation(self, scale: float) -> Error:
        sample = self._sample
        return truncation(sample.correction.times(scale), scale * sample.parameter).plus(
            sample.correction.times(scale * sample.step_share)
        )

    def _quote(self, scale: float) -> Quote:
        """For a network whose correction is `scale` times this one's."""
        noise, work = self._sample.noise.times(scale), self._sample.work
        return sampling_quote(self.method, noise, self._truncation(scale), work, self._demand)

    def _wanted_work(self) -> float:
        sample = self._sample
        figures = sample.noise, sample.correction, self._truncation(1.0), sample.work
        return wanted_work(*figures, self._demand, _NEGLIGIBLE)
