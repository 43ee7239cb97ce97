"""The ensemble at the end of training, to first order in 1/width, from the tensors of couplings.

Outputs, residuals and training time are all averaged exactly, so only a neuron's preactivations
are sampled. That serves every algorithm, but a test row costs rows^3, so it is for a few rows.
"""

import math
from collections.abc import Callable

import numpy as np

from widthwise.core.accuracy import probe_rows
from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.errors import OutOfRange
from widthwise.core.linalg import with_variances
from widthwise.core.repeats import merge_repeats
from widthwise.core.results import Fit, Moments
from widthwise.gaussian.neurons import mean_and_error
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.algorithms import Algorithm
from widthwise.networks.mlp import MLP
from widthwise.prior.response import response
from widthwise.routes.sampling import noise_and_correction
from widthwise.training.frozen import FrozenMoments, Modes, kept_positive, step_share
from widthwise.training.projectors import projectors, require_moving, require_smooth
from widthwise.training.tensors.cumulants import higher_cumulants
from widthwise.training.tensors.layers import SampledLayers
from widthwise.training.tensors.terms import TERMS, RowTerms, Wick

MAX_ROWS = 40
_FEWEST_POINTS, _MOST_POINTS = 256, 1 << 14
_WORK = 3e-9  # nominal core-seconds for a point of each scramble, a layer and a row, over rows^3
_MOST_WORK_A_ROW = 0.05
_CUMULANT_WORK = 0.13  # nominal core-seconds for a test row: 4,096 points at 16 rows and depth 2
_PROBES = 16
_BLOCK_ENTRIES = 1 << 15


class TensorEnsemble(Fit):
    """Trained networks at first order. The mean's terms are "infinite width" and the `TERMS`.

    Attributes:
        jitter: The NTK's squared relative noise, where training feels it.
        move: The squared relative travel of the preactivations.
        points: Sobol points in each scramble.
        noise, correction: The sizes of both at probe rows.
        safe: Whether variances are kept positive.
    """

    method = "first-order"
    safe = False

    @in_float64
    def __init__(
        self,
        net: MLP,
        x: Floats,
        y: Floats,
        algorithm: Algorithm,
        seed: int = 0,
        points: int = _FEWEST_POINTS,
    ) -> None:
        super().__init__(x, y)
        self.net, self.algorithm, self._seed = net, algorithm, seed
        rows = merge_repeats(x, y.reshape(len(y), -1))
        self._x = rows.x
        _require_supported(net, len(self._x))
        self._prior = response(net, self._x)
        self._modes = modes = Modes(rows, self._prior.nngp, self._prior.ntk)
        require_moving(modes.rates)
        self._wick = Wick(modes, projectors(modes.rates, algorithm))

        self.step_share = step_share(algorithm, modes)
        self._sample(points)

    @property
    def parameter(self) -> float:
        return self.expansion_parameter

    @property
    def work(self) -> float:
        return self._row_work * self.points * (len(self._x) + _PROBES)

    @property
    def _row_work(self) -> float:
        return _WORK * self.net.depth * (len(self._x) ** 3 + 1000)

    @in_float64
    def grow(self, _: int | None, wanted_work: Callable[[], float]) -> None:
        """Sample again with the points that are wanted, as far as predictions stay quick."""
        wanted = self.points * wanted_work() / self.work
        points = min(2 * wanted, _MOST_WORK_A_ROW / self._row_work, _MOST_POINTS)
        if points >= 2 * self.points:
            self._sample(1 << int(math.log2(points)))

    @in_float64
    def mean(self, x_test: Floats) -> Floats:
        """The mean at checked rows, which has a value even where the variance is negative."""
        return self._marginals(x_test)[0].mean.reshape(len(x_test), *self._output_shape)

    def higher_cumulants(self, x_test: Floats) -> Floats:
        """The third and fourth at checked rows, as (scrambles, 2, rows, outputs)."""
        size = len(self._x)
        affordable = np.clip(_CUMULANT_WORK / self._row_work, _FEWEST_POINTS, _MOST_POINTS)
        points = 1 << int(math.log2(affordable))
        layers = SampledLayers(self.net, self._x, self._prior, x_test, points, self._seed)
        weights, k = np.hsplit(self._frozen(layers)[1], 2)
        z = projectors(self._modes.rates, self.algorithm)
        # Each block takes the training rows' own tensors again, at the cost of a few test rows.
        parts = [
            higher_cumulants(layers.at(rows), self._modes, z, weights[rows], k[rows])
            for rows in blocks(len(x_test), max(size, 16))
        ]
        return np.concatenate(parts, axis=2)

    def _sample(self, points: int) -> None:
        """Take the training rows' terms, and judge them at the probes."""
        self.points = points
        terms = self._row_terms(self._layers(self._x), slice(0, len(self._x)))
        basis = self._modes.vectors
        self._training = RowTerms(*(np.einsum("rx...,xa->ra...", t, basis) for t in terms))
        probes = probe_rows(self._x, _PROBES)
        moments, frozen = self._marginals(probes)
        assert moments.terms is not None
        shifts = moments.mean - moments.terms["infinite width"], moments.variance - frozen
        errors, initial = (moments.mean_se, moments.variance_se), np.diag(self._prior.nngp)
        self.noise, self.correction = noise_and_correction(errors, shifts, frozen, initial)
        self.jitter, self.move = self._diagnostics()
        self.expansion_parameter = self.jitter + self.move

    def _diagnostics(self) -> tuple[float, float]:
        residuals = np.einsum("aibi->ab", self._wick.residuals)
        noise = np.diag(self._training.jitter.mean(axis=0)) @ (1 / self._modes.rates)
        energy = np.diag(residuals) @ (1 / self._modes.rates)
        solve = self._modes.vectors / self._modes.rates
        pulls = solve @ residuals @ solve.T
        move = 0.0
        for layer in self._prior.layers:
            (slopes,) = pair_averages(
                self.net.phi, [(1, 1)], layer.variance, layer.nngp, layer.variance
            ).values()
            travel = np.diag(layer.ntk @ (slopes * layer.chi * pulls) @ layer.ntk)
            move += (
                np.mean(travel / np.where(layer.variance > 0, layer.variance, np.inf)) / layer.width
            )
        return float(noise / energy) if energy else 0.0, float(move)

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        moments, frozen = self._marginals(x_test)
        if self.safe:
            moments = moments._replace(variance=kept_positive(moments.variance, frozen))
        if not covariance:
            return moments
        joint = with_variances(self._covariance(x_test), moments.variance)
        return moments._replace(covariance=joint)

    def _marginals(self, x_test: Floats) -> tuple[Moments, Floats]:
        """The rows' own moments, and their variance at infinite width."""
        layers = self._layers(x_test)
        frozen, both = self._frozen(layers)
        means, corrections = [], []
        for rows in blocks(len(x_test), self._block(len(self._x))):
            row_means, sides = self._with_covector(layers, rows, frozen)
            shift = layers.diagonal.nngp_shift[rows, None]
            own = self._wick.covariance(layers.at(rows), "x", shift)
            means.append(row_means)
            corrections.append(
                np.einsum("rxiyi->rxi", own) - 2 * np.einsum("rxiei,xe->rxi", sides, both[rows])
            )
        parts = np.concatenate(means, axis=1)
        terms = {"infinite width": frozen.mean.T}
        terms |= dict(zip(TERMS, parts.mean(axis=0).swapaxes(0, 1), strict=True))
        mean, mean_se = mean_and_error(terms["infinite width"] + parts.sum(axis=2))
        infinite = np.maximum(frozen.variance(layers.diagonal.nngp), 0)[:, None]
        variance, variance_se = mean_and_error(infinite + np.concatenate(corrections, axis=1))
        # At a training row everything cancels, and rounding may leave it just below zero.
        variance[(variance < 0) & (variance > -1e-7 * layers.diagonal.nngp[:, None])] = 0.0
        return Moments(mean, variance, None, mean_se, variance_se, terms), infinite

    def _covariance(self, x_test: Floats) -> Floats:
        layers = self._layers(x_test, joint=True)
        frozen, both = self._frozen(layers)
        infinite, halves = frozen.variance(layers.among.nngp), []
        for rows in blocks(len(x_test), self._block(max(len(self._x), len(x_test)))):
            _, sides = self._with_covector(layers, rows, frozen)
            own = self._wick.covariance(
                layers.at(rows), "y", infinite[rows] + layers.among.nngp_shift[rows]
            )
            halves.append(own.mean(axis=0) / 2 - both @ sides.mean(axis=0))
        half = np.concatenate(halves)
        return half + half.transpose(2, 3, 0, 1)

    def _with_covector(
        self, layers: SampledLayers, rows: slice, frozen: FrozenMoments
    ) -> tuple[Floats, Floats]:
        """The mean's terms with c applied, and what the covariance subtracts on each side.

        That is (r, x, i, e, k) against the other row's weights, then the same against its c K.
        """
        test, weights = self._row_terms(layers, rows), frozen.weights[:, rows]
        fitted = RowTerms(*(np.einsum("ax,ra...->rx...", weights, t) for t in self._training))
        sides = [test.covariance - fitted.covariance / 2, test.slope - fitted.slope]
        return test.means - fitted.means, np.concatenate(sides, axis=3)

    def _row_terms(self, layers: SampledLayers, rows: slice) -> RowTerms:
        cross, step = layers.cross, self._block(len(self._x))
        parts = (slice(at, min(at + step, rows.stop)) for at in range(rows.start, rows.stop, step))
        terms = [
            self._wick.row_terms(layers.at(part), cross.nngp_shift[part], cross.ntk_shift[part])
            for part in parts
        ]
        return RowTerms(*(np.concatenate(arrays, axis=1) for arrays in zip(*terms, strict=True)))

    def _frozen(self, layers: SampledLayers) -> tuple[FrozenMoments, Floats]:
        """Infinite width at the test rows; and each row's weights beside its c K = K_x - K w."""
        amplitudes = self._modes.amplitudes(layers.cross.nngp.T, layers.cross.ntk.T)
        frozen = self._modes.moments(1 / self._modes.rates, amplitudes)
        return frozen, np.vstack([frozen.weights, -2 * frozen.half - amplitudes.nngp]).T

    def _layers(self, x_test: Floats, joint: bool = False) -> SampledLayers:
        return SampledLayers(self.net, self._x, self._prior, x_test, self.points, self._seed, joint)

    def _block(self, last_leg: int) -> int:
        """Test rows at a time, which bounds both the tensors and the sampled products."""
        tensors = _BLOCK_ENTRIES // (len(self._x) ** 2 * last_leg)
        return max(min(tensors, 32 * _BLOCK_ENTRIES // (self.points * max(last_leg, 16))), 1)

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"jitter": f"{self.jitter:.2g}", "move": f"{self.move:.2g}"}


def _require_supported(net: MLP, rows: int) -> None:
    require_smooth(net.phi)
    if rows > MAX_ROWS:
        raise OutOfRange(
            f"The tensors of first order take at most {MAX_ROWS} distinct rows, not {rows:,}: "
            'use GradientFlow(), method="auto" or the simulator.'
        )
