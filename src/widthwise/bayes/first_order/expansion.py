"""The 1/width change of a Gaussian-process posterior, summed over layers.

With M the precision, alpha = M y, and r = e_t - M k_t for a test row t, the mean moves by
r.Sig alpha and the covariance by r.(Sig + U) r. Part of Sig and U is exact (`exact_terms`), and
the rest is an average over sampled neurons (`inner_layer`, `last_layer`).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from widthwise.bayes.first_order import exact_terms
from widthwise.bayes.first_order.allocation import Allocation, Estimate, combined
from widthwise.bayes.first_order.contractions import leave_one_out_units
from widthwise.bayes.first_order.exact_terms import Process
from widthwise.bayes.first_order.inner_layer import InnerSampler
from widthwise.bayes.first_order.last_layer import LastSampler
from widthwise.bayes.first_order.sampler import TILE, LayerSampler, Rows, Setting
from widthwise.bayes.problem import Problem
from widthwise.core.accuracy import Error
from widthwise.core.arrays import Floats, bucket, pad_to, root_mean_square
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import KernelSolver
from widthwise.core.work import nominal_seconds
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP
from widthwise.prior.response import Response, diagonal_response, response
from widthwise.routes.route import Demand
from widthwise.routes.sampling import wanted_work

# Against real networks, nine errors in ten are under this share of the expansion parameter.
_TRUNCATION = 0.3
_FIRST_WORK, _FIRST_CHUNKS = 0.1, (3, 8)  # enough for their spread to say how many more are needed
# A small problem is sampled for a moment, until its noise is a tenth of the correction and between
# these shares of the prediction. Noise under a hundredth deserves no longer.
_MOMENT, _FINE_NOISES, _NEGLIGIBLE = 0.35, (1e-3, 4e-3), 0.01
_VARIANCE_WEIGHT = 6  # on the work of its chunks, which every tile of test rows does again
_SMOOTH_CHUNKS, _SMOOTH_LAST_CHUNKS = 3, 24  # the last layer is the cheapest and the noisiest
_BLOCK_FLOATS = 1.6e7
_FLOAT32_CONDITION, _FLOAT32_RANGE = 1e6, 1e8


def require_room(net: MLP, rows: int) -> None:
    """Refuse, before any work, a correction that cannot fit in memory."""
    job = 'The 1/width correction, unlike the far smaller method="infinite",'
    require_memory(job, rows, lambda rows: 12 * (net.depth + 1) * rows**2)


def pilot_work(net: MLP, rows: int) -> float:
    """That of the kernels, their roots and the first chunks."""
    return net.depth * nominal_seconds(20 * rows**3 + 25_000 * rows**2, 300 * rows**2, 1000)


def truncation(expansion_parameter: float) -> Error:
    """What first order leaves out."""
    return Error(_TRUNCATION, _TRUNCATION).times(expansion_parameter)


class PosteriorExpansion:
    """The change, from a first few chunks of neurons; `refine` samples as many as it needs.

    Args:
        scale_variance: The variance of an overall scale whose effect is to be left out.
        smooth: Fix the sample, so that the result is a smooth function of the problem.
    """

    def __init__(
        self, problem: Problem, seed: int, scale_variance: float = 0.0, *, smooth: bool = False
    ) -> None:
        net, x = problem.mlp, problem.x
        self.net, self._problem = net, problem
        require_room(net, len(x))
        process = _process(problem)
        train, self._solver = process.train, process.solver
        self._setting = setting = _setting(net.phi, process, smooth)
        kinds = [InnerSampler] * (net.depth - 1) + [LastSampler]
        self._layers = [
            kind(setting, layer, (seed, index))
            for index, (kind, layer) in enumerate(zip(kinds, train.layers, strict=True))
        ]
        self._terms = [exact_terms.mean_shift(process), exact_terms.last_layer_means(process)]
        if scale_variance:
            self._terms.append(exact_terms.without_scale(process, scale_variance))
        self._prepare_leave_one_out()
        mean_costs = np.array([layer.mean_cost for layer in self._layers])
        variance_costs = _VARIANCE_WEIGHT * np.array([each.variance_cost for each in self._layers])

        def allocation(chunks: Any, exact: list[Floats], costs: Floats) -> Allocation:
            count = (
                _SMOOTH_CHUNKS if smooth else np.clip(_FIRST_WORK // costs.sum(), *_FIRST_CHUNKS)
            )
            # Noise is judged against the whole correction, so the scale's part stays in.
            return Allocation(chunks, sum(exact[:2]), costs, int(count))

        self._allocations = (
            allocation(self._mean_chunks, self._exact_means, mean_costs),
            allocation(self._variance_chunks, self._exact_variances, variance_costs),
        )
        if smooth:
            self._layers[-1].extend(_SMOOTH_LAST_CHUNKS)

    def _prepare_leave_one_out(self) -> None:
        """The training rows, each left out in turn, judge the correction."""
        precision, rows = self._setting.precision, len(self._problem.x)
        self._units = leave_one_out_units(precision, self._problem.noise)[:, None]
        self._r = precision / np.where(self._units > 0, self._units, np.inf).T
        self._probed = np.unique(np.linspace(0, rows - 1, TILE).round().astype(int))
        self._probed_r = self._r[:, self._probed]
        self._exact_means = [self._r.T @ term.mean_change for term in self._terms]
        self._exact_variances = [term.variance_at(self._probed_r) for term in self._terms]
        self._variances: list[list[Floats]] = [[] for _ in self._layers]

    def _mean_chunks(self, layer: int, count: int = 0) -> Floats:
        """A layer's changes in the leave-one-out means, from at least `count` chunks."""
        self._layers[layer].extend(count)
        return np.tensordot(self._layers[layer].mean_changes, self._r, (1, 0)).mT

    def _variance_chunks(self, layer: int, count: int = 0) -> Floats:
        """The same for the variances, of a sample of the rows."""
        sampler, variances = self._layers[layer], self._variances[layer]
        if count > len(variances):
            sampler.extend(count)
            variances += sampler.variances_at(Rows(self._probed_r), range(len(variances), count))
        return np.array(variances)

    def refine(self, demand: Demand, limit: float = math.inf) -> None:
        """Sample as much as is wanted, but stop once `size` is clearly above `limit`."""
        while (size := self.size()) <= limit + min(limit, math.hypot(*self.noise())):
            noises, grown = self.noise_after(1.0), False
            correction = Error(*(each.correction for each in self._allocations))
            for alone, each in zip(np.diag(noises), self._allocations, strict=True):
                sizes = Error(*alone), correction, truncation(size)
                wanted = wanted_work(*sizes, 1.0, demand, _NEGLIGIBLE, polish=False)
                fine = (alone.max() / np.clip(each.correction / 10, *_FINE_NOISES)) ** 2
                grown |= each.grow(max(wanted, min(fine, _MOMENT) * demand.effort))
            if not grown:
                return

    def noise(self) -> Error:
        """The standard errors at the leave-one-out rows."""
        return Error(*(float(root_mean_square(each.error)) for each in self._leave_one_out()))

    def noise_after(self, work: float) -> Error:
        """What `noise` would be if the mean and the variance each got this much work."""
        return Error(*(each.noise_after(work) for each in self._allocations))

    def _leave_one_out(self) -> tuple[Estimate, Estimate]:
        layers = range(len(self._layers))
        return (
            combined(sum(self._exact_means), [self._mean_chunks(layer) for layer in layers]),
            combined(
                sum(self._exact_variances), [self._variance_chunks(layer) for layer in layers]
            ),
        )

    def size(self) -> float:
        """delta: how far the leave-one-out means move, in standard deviations, and the variances,
        in proportion, as one root mean square. Sampling noise is taken out."""
        return math.hypot(*(change.size for change in self._leave_one_out()))

    def log_evidence(self) -> Estimate:
        exact = sum(term.log_evidence for term in self._terms)
        return combined(exact, [np.array(layer.evidences) for layer in self._layers])

    def scale_slope(self) -> float:
        """The derivative of `log_evidence` in the log of the kernel's scale.

        For any prior that derivative is E[f.(y - f)] / (2 noise) over the posterior of the training
        outputs f, whose moments are those of the leave-one-out rows, rescaled.
        """
        mean, variance = (change.value for change in self._leave_one_out())
        noise, units = self._problem.noise, self._units
        pull = 2 * noise * self._setting.alpha - self._problem.targets
        trace = len(units) * np.mean(np.sum(variance * units[self._probed] ** 2, axis=1))
        return float(np.vdot(pull, mean * units) - noise * trace) / 2

    def block_rows(self) -> int:
        """How many test rows to pass to `at` at once, for its memory to stay bounded."""
        rows, outputs = self._setting.alpha.shape
        chunks = sum(len(layer.mean_changes) for layer in self._layers)
        floats_a_row = 7 * (self.net.depth + 1) * rows + 4 * chunks * outputs
        return TILE * int(np.clip(_BLOCK_FLOATS // floats_a_row // TILE, 1, 16))

    def at(self, x_test: Floats, covariance: bool) -> tuple[Estimate, Estimate, Floats | None]:
        """The changes in the mean and the variance and, if asked, in the joint covariance."""
        cross = _checked(response(self.net, self._problem.x, x_test, ntk=False))
        r = -self._solver.solve(cross.nngp)

        def sampled(own: Response) -> Iterator[tuple[LayerSampler, Rows, range]]:
            for index, layer in enumerate(self._layers):
                rows = Rows(r, cross.layers[index], own.layers[index])
                yield layer, rows, range(len(self._variances[index]))

        own = diagonal_response(self.net, x_test, ntk=False)
        mean = combined(
            sum(term.mean_at(r, cross) for term in self._terms),
            [layer.means_at(rows) for layer, rows, _ in sampled(own)],
        )
        variance = combined(
            sum(term.variance_at(r, cross, own) for term in self._terms),
            [np.array([*layer.variances_at(rows, chunks)]) for layer, rows, chunks in sampled(own)],
        )
        if not covariance:
            return mean, variance, None
        own = response(self.net, x_test, ntk=False)
        joint: Any = sum(term.variance_at(r, cross, own) for term in self._terms)
        for layer, rows, chunks in sampled(own):
            joint += sum(layer.variances_at(rows, chunks)) / len(chunks)
        return mean, variance, joint


def _checked(result: Response) -> Response:
    if not np.isfinite(result.nngp_shift).all():
        raise OutOfRange("The 1/width correction overflows: use smaller inputs or variances.")
    return result


def _process(problem: Problem) -> Process:
    train = _checked(response(problem.mlp, problem.x, ntk=False))
    solver = KernelSolver(train.nngp, problem.noise)
    return Process(train, solver, solver.inverse(), solver.solve(problem.targets))


def _setting(phi: Activation, process: Process, smooth: bool) -> Setting:
    """Neurons are sampled in float32 if the kernel is well conditioned and no size is extreme."""
    train, solver, precision, alpha = process
    total = np.trace(train.nngp)
    sizes = [total, *(layer.variance.max() for layer in train.layers)]
    single = (
        total * precision.max() < _FLOAT32_CONDITION
        and total * np.vdot(alpha, alpha) < _FLOAT32_CONDITION**2
        and all(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)
    )
    probe_root = solver.unwhiten(np.eye(solver.rank)).T.astype(np.float32 if single else float)
    size = bucket(len(alpha), smallest=64)
    return Setting(phi, alpha, precision, pad_to(probe_root, size, size), smooth)
