"""The 1/width change of a Gaussian-process posterior, summed over layers.

With M the precision, alpha = M y, and r = e_t - M k_t for a test row t, the mean moves by
r.Sig alpha and the covariance by r.(Sig + U) r. Part of Sig and U is exact (`exact_terms`), and
the rest is an average over sampled neurons (`inner_layer`, `last_layer`).
"""

import math

import numpy as np

from widthwise.bayes import exact_terms
from widthwise.bayes.allocation import Budget, Estimate, combined, refine
from widthwise.bayes.exact_terms import Changes
from widthwise.bayes.inner_layer import InnerSampler
from widthwise.bayes.last_layer import LastSampler
from widthwise.bayes.problem import Problem
from widthwise.bayes.sampler import TILE, Rows, Setting
from widthwise.core.arrays import Floats, bucket, pad_to
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import KernelSolver
from widthwise.prior.response import Response, diagonal_response, response

_MEAN_BUDGET = Budget(usual=2.5e10, most=3e12, tolerable=0.01)
_VARIANCE_BUDGET = Budget(usual=4e9, most=1e12, tolerable=0.02)
_SMOOTH_CHUNKS, _SMOOTH_LAST_CHUNKS = 3, 24  # the last layer is the cheapest and the noisiest
_FLOAT32_CONDITION, _FLOAT32_RANGE = 1e6, 1e8


class Expansion:
    """The change, from a first few chunks of neurons; `refine` samples as many as it needs.

    Args:
        scale_variance: The variance of an overall scale whose effect is to be left out.
        smooth: Fix the sample, so that the result is a smooth function of the problem.

    Attributes:
        block_rows: How many test rows to pass at once.
    """

    def __init__(
        self, problem: Problem, seed: int, scale_variance: float = 0.0, *, smooth: bool = False
    ) -> None:
        net, x = problem.net, problem.x
        self.net, self._problem = net, problem
        require_memory("The 1/width correction", len(x), lambda n: 12 * (net.depth + 1) * n**2)
        self.block_rows = TILE * int(np.clip(4e6 / (net.depth + 1) / len(x) // TILE, 1, 16))
        train = _checked(response(net, x, ntk=False))
        self._solver = solver = KernelSolver(train.nngp, problem.noise)
        self._setting = setting = _setting(problem, train, solver, smooth)
        kinds = [InnerSampler] * (net.depth - 1) + [LastSampler]
        self._layers = [
            kind(setting, layer, (seed, index))
            for index, (kind, layer) in enumerate(zip(kinds, train.layers, strict=True))
        ]
        arguments = train, solver, setting.alpha
        self._terms = [exact_terms.mean_shift(*arguments), exact_terms.last_layer_means(*arguments)]
        if scale_variance:
            self._terms.append(exact_terms.without_scale(*arguments, scale_variance))
        self._prepare_leave_one_out(train.nngp)
        self._drift_costs = np.array([layer.drift_cost for layer in self._layers])
        self._spread_costs = np.array([layer.spread_cost for layer in self._layers])
        count = _SMOOTH_CHUNKS if smooth else _VARIANCE_BUDGET.first_count(self._spread_costs)
        for layer in range(net.depth):
            self._spread_chunks(layer, count)
        if smooth:
            self._layers[-1].extend(_SMOOTH_LAST_CHUNKS)

    def _prepare_leave_one_out(self, kernel: Floats) -> None:
        """The training rows judge the correction: row a, left out, has r = M e_a / M_aa.

        We scale r to measure changes against that row's noise-free variance, 1 / M_aa - noise.
        """
        precision, rows = self._setting.precision, len(kernel)
        noise_free = np.sum(precision * kernel, axis=1) if self._problem.noise else 1.0
        self._units = np.sqrt(np.maximum(np.diag(precision) * noise_free, 0.0))[:, None]
        self._r = precision / np.where(self._units > 0, self._units, np.inf).T
        self._probed = np.unique(np.linspace(0, rows - 1, TILE).round().astype(int))
        self._exact = [term.at(self._r) for term in self._terms]
        self._spreads: list[list[Floats]] = [[] for _ in self._layers]

    def _drift_chunks(self, layer: int, count: int = 0) -> Floats:
        """A layer's changes in the leave-one-out means, from at least `count` chunks."""
        self._layers[layer].extend(count)
        return np.tensordot(self._layers[layer].drifts, self._r, (1, 0)).mT

    def _spread_chunks(self, layer: int, count: int = 0) -> Floats:
        """The same for the variances, of a sample of the rows."""
        sampler, spreads = self._layers[layer], self._spreads[layer]
        if count > len(spreads):
            sampler.extend(count)
            spreads += sampler.spreads_at(
                Rows(self._r[:, self._probed]), range(len(spreads), count)
            )
        return np.array(spreads)

    def refine(self, effort: float) -> bool:
        """Sample more, and say whether the errors are small enough to accept."""
        mean, spread = _total(self._exact[:2])  # the whole correction, with the scale's part
        return refine(self._drift_chunks, mean, self._drift_costs, _MEAN_BUDGET, effort) and refine(
            self._spread_chunks, spread[self._probed], self._spread_costs, _VARIANCE_BUDGET, effort
        )

    def _leave_one_out(self) -> tuple[Estimate, Estimate]:
        mean, spread = _total(self._exact)
        layers = range(len(self._layers))
        return (
            combined(mean, [self._drift_chunks(layer) for layer in layers]),
            combined(spread[self._probed], [self._spread_chunks(layer) for layer in layers]),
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
        mean, spread = (change.value for change in self._leave_one_out())
        noise, units = self._problem.noise, self._units
        pull = 2 * noise * self._setting.alpha - self._problem.targets
        spreading = len(units) * np.mean(np.sum(spread * units[self._probed] ** 2, axis=1))
        return float(np.vdot(pull, mean * units) - noise * spreading) / 2

    def at(self, x_test: Floats, covariance: bool) -> tuple[Estimate, Estimate, Floats | None]:
        """The changes in the mean and the variance and, if asked, in the joint covariance."""
        net = self._problem.net
        cross = _checked(response(net, self._problem.x, x_test, ntk=False))
        r = -self._solver.solve(cross.nngp)

        def parts(own: Response) -> tuple[Changes, list[Rows]]:
            exact = _total([term.at(r, cross, own) for term in self._terms])
            return exact, [Rows(r, *pair) for pair in zip(cross.layers, own.layers, strict=True)]

        samplers = [
            (layer, range(len(s))) for layer, s in zip(self._layers, self._spreads, strict=True)
        ]
        exact, rows = parts(diagonal_response(net, x_test, ntk=False))
        drifts, spreads = [], []
        for (layer, indices), test in zip(samplers, rows, strict=True):
            drifts.append(layer.drifts_at(test))
            spreads.append(np.array(list(layer.spreads_at(test, indices))))
        mean, variance = combined(exact.mean, drifts), combined(exact.spread, spreads)
        if not covariance:
            return mean, variance, None
        (_, joint), rows = parts(response(net, x_test, ntk=False))
        for (layer, indices), test in zip(samplers, rows, strict=True):
            joint += sum(layer.spreads_at(test, indices)) / len(indices)
        return mean, variance, joint


def _total(changes: list[Changes]) -> Changes:
    return Changes(*(np.sum(parts, axis=0) for parts in zip(*changes, strict=True)))


def _checked(result: Response) -> Response:
    if not np.isfinite(result.nngp_shift).all():
        raise OutOfRange("The 1/width correction overflows: use smaller inputs or variances.")
    return result


def _setting(problem: Problem, train: Response, solver: KernelSolver, smooth: bool) -> Setting:
    """Neurons are sampled in float32 wherever that loses nothing."""
    probe_root = solver.unwhiten(np.eye(solver.rank)).T
    precision, alpha = probe_root.T @ probe_root, solver.solve(problem.targets)
    total = np.trace(train.nngp)
    sizes = np.array(
        [total, total * np.vdot(alpha, alpha), *(a.variance.max() for a in train.layers)]
    )
    single = (
        total * precision.max() < _FLOAT32_CONDITION
        and (sizes < _FLOAT32_RANGE * np.array([1, 1e4] + [1] * len(train.layers))).all()
        and (sizes > 1 / _FLOAT32_RANGE).all()
    )
    size = bucket(len(alpha), smallest=64)
    padded = pad_to(probe_root.astype(np.float32 if single else np.float64), size, size)
    return Setting(problem.net.phi, alpha, precision, padded, smooth)
