"""A growing sample of trained neurons: which layer to draw from next, and when there are enough."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, blocks
from widthwise.core.progress import progress
from widthwise.training.flow.draws import Batch, View, batch_bytes
from widthwise.training.flow.estimates import Estimates, RunningMean, covariance_estimate, estimates
from widthwise.training.flow.expansion import Exact, FlowExpansion

_PILOT_GROUPS = 64
_PROBES = 32
_KEPT_BYTES = 6e8
_CELLS_A_PASS = 256
_MARGIN = 0.85
# Until when to insist on each of `Noise.unmet`'s three demands, in nominal core-seconds.
_WORK = np.array([1.5, 20.0, 60.0])
# Noise below this share of the output's root mean square is worth less work. The first two demands
# are then dropped after these many neurons for each mode that is learned.
_NEGLIGIBLE, _NEURONS = 5e-4, np.array([200, 2000, np.inf])


class Corrections(NamedTuple):
    """The sampled part of the answer. `totals` and `errors` stack the mean and the variance."""

    terms: Floats
    totals: Floats
    errors: Floats


class Noise(NamedTuple):
    """The standard errors of mean and of variance, as shares of two things.

    Attributes:
        of_correction: Of their corrections.
        of_spread: Of the standard deviation; for the variance, the error that this implies in it.
    """

    of_correction: Floats
    of_spread: Floats

    @property
    def unmet(self) -> np.ndarray:
        """(3, 2): which of three ever weaker demands the mean and the variance fail.

        They are a tenth of the correction; a third of it, for the mean; and for both, either a
        third or 1% of the standard deviation. Probes only stand in for test rows, hence a margin.
        """
        past_third = self.of_correction > _MARGIN / 3
        past_both = past_third & (self.of_spread > _MARGIN * 0.01)
        return np.array([self.of_correction > _MARGIN / 10, past_third & [True, False], past_both])

    @property
    def error_ratio(self) -> float:
        """The error over 1% of the spread, where it is past a third of the correction."""
        return float(np.max(self.of_spread / 0.01, where=self.of_correction > 1 / 3, initial=0.0))


class NeuronSample:
    """Batches of each layer's neurons. It starts with a pilot, enough for the expansion parameter.

    Batches that do not fit in memory are drawn again whenever they are read.
    """

    def __init__(self, expansion: FlowExpansion, effort: float = 1.0) -> None:
        self.expansion, self._work = expansion, np.maximum(effort * _WORK, _WORK[0])
        depth = len(expansion.layers)
        self._kept: dict[tuple[int, int], Batch] = {}
        self._bytes = 0
        self._diagnostics: list[list[Floats]] = [[] for _ in range(depth)]
        self._slopes = np.zeros((depth, 3))
        affordable = int(_WORK[0] / expansion.batch_work)
        pilot = min(_PILOT_GROUPS // expansion.setting.groups, max(affordable, 4))
        for layer in range(depth):
            for _ in range(max(pilot // depth, 1)):
                self._draw(layer)

    @property
    def batches(self) -> list[int]:
        """How many each layer has."""
        return [*map(len, self._diagnostics)]

    @property
    def parameter(self) -> float:
        """The expansion parameter."""
        return self.expansion.parameter(np.array([np.mean(f, axis=0) for f in self._diagnostics]))

    def grow(self, neurons: int | None) -> Noise:
        """Draw up to `neurons` in all or, if None, until the noise at probe rows is small."""
        expansion = self.expansion
        exact, views = expansion.at(_probes(expansion.x))
        for layer, view in enumerate(views):
            self._regress(layer, view)
        means = [self._running_mean(layer, view) for layer, view in enumerate(views)]
        affordable = self._work / expansion.batch_work
        worthwhile = _NEURONS * max(expansion.learned, 10) / expansion.setting.batch
        spread = np.abs(exact.variance).mean() + 1e-300
        negligible = _NEGLIGIBLE * np.sqrt(1 + np.mean(exact.mean**2) / spread)
        most = affordable[-1] if neurons is None else neurons / expansion.setting.batch
        with progress("Training sampled neurons", most) as advance:
            while True:
                noise, spent = _noise(exact, _corrections(means)), sum(self.batches)
                matters = (noise.of_spread > negligible) | (spent < worthwhile[:, None])
                unmet = np.any(noise.unmet & matters & (spent < affordable[:, None]), axis=0)
                hopeless = spent > affordable[0] and spent * noise.error_ratio**2 > 2 * most
                if spent >= most or (neurons is None and (hopeless or not unmet.any())):
                    return noise
                # The batch goes where it takes most from the noise that is furthest from its aim.
                worst = int(np.argmax(noise.of_correction * (unmet | bool(neurons))))
                noises = [np.mean(running.noise[worst - 2]) for running in means]
                layer = int(np.argmax(np.divide(noises, self.batches)))
                means[layer].add(_stacked(self._read(layer, views[layer], self._draw(layer))))
                advance(1)

    def projected_error_ratio(self, noise: Noise) -> float:
        """What would be left of `noise.error_ratio` after a moderate amount of work."""
        work = sum(self.batches) * self.expansion.batch_work
        return noise.error_ratio * float(np.sqrt(work / max(self._work[1], work)))

    def corrections(self, views: list[View]) -> Corrections:
        """The corrections at the rows that `views` are from."""
        return _corrections([self._running_mean(layer, view) for layer, view in enumerate(views)])

    def covariance(self, views: list[View]) -> Floats:
        """The correction of the covariance, as (outputs, rows, outputs, rows)."""
        total = np.zeros(())
        for layer, (draws, view) in enumerate(zip(self.expansion.layers, views, strict=True)):
            for drawn in self._each_batch(layer):
                found = covariance_estimate(draws, view, *drawn, self._slopes[layer])
                total = total + found / self.batches[layer]
        return total

    def _draw(self, layer: int) -> tuple[Batch, int]:
        number = self.batches[layer]
        batch, diagnostics = self.expansion.layers[layer].draw(number)
        self._diagnostics[layer].append(diagnostics)
        self._bytes += batch_bytes(batch)
        if self._bytes <= _KEPT_BYTES:
            self._kept[layer, number] = batch
        return batch, number

    def _each_batch(self, layer: int) -> Iterator[tuple[Batch, int]]:
        for number in range(self.batches[layer]):
            kept = self._kept.get((layer, number))
            yield kept or self.expansion.layers[layer].draw(number)[0], number

    def _read(self, layer: int, view: View, drawn: tuple[Batch, int]) -> Estimates:
        return estimates(self.expansion.layers[layer], view, *drawn, self._slopes[layer])

    def _regress(self, layer: int, view: View) -> None:
        """Fit how much of the control each of the mean's parts holds."""
        found = [self._read(layer, view, drawn) for drawn in self._each_batch(layer)]
        parts, _, control = (np.concatenate(each, axis=-2) for each in zip(*found, strict=True))
        self._slopes[layer] += np.tensordot(parts, control, 4) / (np.sum(control**2) or 1.0)

    def _running_mean(self, layer: int, view: View) -> RunningMean:
        outputs = len(self.expansion.modes.targets)
        passes = blocks(view.ntk.shape[1], max(_CELLS_A_PASS // outputs, _PROBES))
        running, narrow = RunningMean(), [view.of_rows(rows) for rows in passes]
        for drawn in self._each_batch(layer):
            running.add(np.concatenate([_stacked(self._read(layer, v, drawn)) for v in narrow], -1))
        return running


def _stacked(found: Estimates) -> Floats:
    return np.array([*found.parts, found.parts.sum(axis=0), found.variance])


def _corrections(means: list[RunningMean]) -> Corrections:
    total, noise = np.sum([(running.mean, running.noise) for running in means], axis=0)
    return Corrections(total[:-2], total[-2:], np.sqrt(noise[-2:]))


def _noise(exact: Exact, found: Corrections) -> Noise:
    corrections = (exact.mean_shift + found.totals[0], exact.variance_shift + found.totals[1])
    seen, noise = (np.array([np.mean(a**2) for a in pair]) for pair in (corrections, found.errors))
    # Where the rows are all but determined, what is left of variance and of noise is rounding.
    rounding = 1e-9 * exact.initial_variance.mean() + 1e-100
    variance = np.maximum(exact.variance, rounding)
    noise[noise < np.array([rounding, rounding**2]) * 1e-4] = 0.0
    # Where noise could account for all that is seen, a signal of half its size could hide in it.
    signal = np.maximum(seen - noise, noise / 4 + 1e-300)
    spread = np.array([variance.mean(), 4 * np.mean(variance**2)])
    return Noise(np.sqrt(noise / signal), np.sqrt(noise / spread))


def _probes(x: Floats) -> Floats:
    """Stand-ins for test rows: training rows, moved by the distance to their nearest neighbour."""
    random = np.random.default_rng(0)
    starts = x[random.permutation(max(len(x), _PROBES))[:_PROBES] % len(x)]
    if len(x) == 1:
        return starts + np.sqrt(np.mean(x**2)) * random.normal(size=starts.shape)
    nearest = [np.partition(np.linalg.norm(x - start, axis=1), 1)[1] for start in starts]
    steps = random.normal(size=(_PROBES, len(x))) @ (x - x.mean(axis=0))
    return starts + steps * (nearest / (np.linalg.norm(steps, axis=1) + 1e-300))[:, None]
