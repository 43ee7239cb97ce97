"""A growing sample of trained neurons: which layer to draw from next, and when there are enough."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from widthwise.core.accuracy import Error, probe_rows
from widthwise.core.arrays import Floats, blocks
from widthwise.core.progress import progress
from widthwise.routes.route import POLISHING_WORK
from widthwise.routes.sampling import noise_and_correction
from widthwise.training.flow.draws import Batch, View, batch_bytes
from widthwise.training.flow.estimates import Estimates, RunningMean, covariance_estimate, estimates
from widthwise.training.flow.expansion import FlowExpansion

_PILOT_GROUPS = 64
_PROBES = 32
_KEPT_BYTES = 6e8
_CELLS_A_PASS = 256
_JUDGED_EVERY = 1.1  # times as many batches


class Corrections(NamedTuple):
    """The sampled part of the answer. `totals` and `errors` stack the mean and the variance."""

    terms: Floats
    totals: Floats
    errors: Floats


class NeuronSample:
    """Batches of each layer's neurons. It starts with a pilot, enough for the expansion parameter.

    Batches that do not fit in memory are drawn again whenever they are read.

    Attributes:
        noise, correction: The sizes of both at the probe rows, at the worst of the times.
    """

    def __init__(self, expansion: FlowExpansion) -> None:
        self.expansion, self.step_share = expansion, expansion.step_share
        depth = len(expansion.layers)
        self._kept: dict[tuple[int, int], Batch] = {}
        self._bytes = 0
        self._diagnostics: list[list[Floats]] = [[] for _ in range(depth)]
        self._slopes = np.zeros((depth, 3))
        affordable = int(POLISHING_WORK / expansion.batch_work)
        pilot = min(_PILOT_GROUPS // expansion.setting.groups, max(affordable, 4))
        for layer in range(depth):
            for _ in range(max(pilot // depth, 1)):
                self._draw(layer)
        self._exact, self._views = expansion.at(probe_rows(expansion.x, _PROBES))
        for layer, view in enumerate(self._views):
            self._regress(layer, view)
        self._means = [self._running_mean(layer, view) for layer, view in enumerate(self._views)]
        self._judge()

    @property
    def batches(self) -> list[int]:
        """How many each layer has."""
        return [*map(len, self._diagnostics)]

    @property
    def parameter(self) -> float:
        """The expansion parameter."""
        return self.expansion.parameter(np.array([np.mean(f, axis=0) for f in self._diagnostics]))

    @property
    def work(self) -> float:
        return sum(self.batches) * self.expansion.batch_work

    def grow(self, neurons: int | None, wanted_work: Callable[[], float]) -> None:
        """Draw up to `neurons` in all or, if None, until the work is as much as is wanted."""
        expansion = self.expansion

        def wanted() -> float:
            return (
                neurons / expansion.setting.batch
                if neurons
                else wanted_work() / expansion.batch_work
            )

        with progress("Training sampled neurons", wanted()) as advance:
            while (drawn := sum(self.batches)) < (goal := wanted()):
                # A batch goes where it takes most from the noise that is furthest from its aim.
                worst = int(np.argmax(np.divide(self.noise, np.add(self.correction, 1e-300))))
                for _ in range(drawn, math.ceil(min(goal, _JUDGED_EVERY * drawn))):
                    noises = [np.mean(running.noise[worst - 2]) for running in self._means]
                    layer = int(np.argmax(np.divide(noises, self.batches)))
                    found = self._read(layer, self._views[layer], self._draw(layer))
                    self._means[layer].add(_stacked(found))
                    advance(1)
                self._judge()

    def _judge(self) -> None:
        exact, found = self._exact, _corrections(self._means)
        totals = (
            found.totals
            + np.broadcast_arrays(exact.mean_shift, exact.variance_shift, found.totals[0])[:2]
        )
        sizes = [
            noise_and_correction(found.errors[:, time], totals[:, time], variance, initial)
            for time, (variance, initial) in enumerate(
                zip(exact.variance, exact.initial_variance, strict=True)
            )
        ]
        self.noise, self.correction = map(Error.largest, zip(*sizes, strict=True))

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
