"""The guided ensemble as a fit."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from widthwise.core.accuracy import Error, informative, relative_error
from widthwise.core.arrays import Floats
from widthwise.core.linalg import with_variances
from widthwise.core.results import Moments
from widthwise.simulate.trainers.ensemble import Batch, PairEnsemble
from widthwise.simulate.trainers.pairs import PairOutputs, Pairs
from widthwise.training.guided.guide import Guidance, Guide
from widthwise.training.guided.narrowing import MEAN_POWER, VARIANCE_POWER, extrapolation_error
from widthwise.training.guided.pooling import Deviations, Pooling

# Probes only stand in for test rows: against large ensembles, this much is always left.
_UNSEEN = Error(0.02, 0.02)
_CELLS_AND_PAIRS = 1 << 22
_OWN_COVARIANCE = 50  # pairs from which their own correlations count as much as infinite width's


class GuidedEnsemble(PairEnsemble):
    """The ensemble's moments from a few real networks. Standard errors are pooled over rows.

    Attributes:
        share: The width of the networks that were trained, over the width that was asked for.
        departure: How far those networks are from infinite width; for the variance, in its log.
    """

    method = "guided"

    def __init__(self, guide: Guide, share: float, executor: Executor | None, pairs: Pairs) -> None:
        super().__init__(pairs, guide.problem.x, guide.problem.y, executor)
        self._guide, self.share, self._most_rows = guide, share, self._block_rows

    def judged(self) -> tuple[Error, Floats]:
        guidance, probed = self._guide.at_probes, self.probed
        self._poolings, departures, variances = [], [], []
        for stop, variance in enumerate(guidance.variance):
            kept = informative(variance[:, 0])
            self._poolings.append(pooling := Pooling(_deviations(probed, guidance, stop, kept)))
            shift, ratio = pooling.moments(_deviations(probed, guidance, stop))
            departures.append(relative_error(shift[kept], np.log(ratio[kept]), 1.0))
            variances.append(variance * ratio)
        self.departure = Error.largest(departures)
        self._block_rows = max(
            min(self._most_rows, _CELLS_AND_PAIRS // (self.count * self._outputs)), 1
        )
        return Error.largest(each.error for each in self._poolings), np.array(variances)

    def error_with(self, sampling: Error) -> Error:
        measured = super().error_with(sampling).plus(_UNSEEN)
        return extrapolation_error(self.share, self.departure, measured)

    def _at_probes(self, batches: list[Batch]) -> Iterator[PairOutputs]:
        return self._finished(self._guide.probes, self._guide.at_probes, batches)

    def _finished(
        self, x: Floats, guidance: Guidance, batches: list[Batch]
    ) -> Iterator[PairOutputs]:
        """The outputs, with what guided steps leave to the frozen kernel."""
        for (numbers, kept), found in zip(
            batches, self._evaluated(x, guidance.gains, batches), strict=True
        ):
            if kept and kept.extras is not None:
                added = guidance.ntk @ kept.extras[:, : 2 * len(numbers), : guidance.ntk.shape[1]]
                found = found._replace(
                    plus=found.plus + added[:, ::2], minus=found.minus + added[:, 1::2]
                )
            yield found

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        guidance, found = self._seen(x_test)
        moments = self._estimate(self._poolings[-1], found, guidance, -1)
        if not covariance:
            return moments
        outputs = np.concatenate([found.plus[-1], found.minus[-1]]).reshape(self.networks, -1)
        own: Floats = np.array(np.cov(outputs.T), np.float64, ndmin=2)
        frozen: Any = np.kron(self._guide.covariance(x_test), np.eye(self._outputs))
        weight = self.share * self.count / (self.count + _OWN_COVARIANCE)
        blend = weight * with_variances(own, moments.variance)
        blend += (1 - weight) * with_variances(frozen, moments.variance)
        return moments._replace(covariance=blend)

    def _moments_on_the_way(self, x_test: Floats) -> list[Moments]:
        """In a sum, rows are their own probes: training rows are like no others."""
        guidance, found = self._seen(x_test)
        return [
            self._estimate(Pooling(_deviations(found, guidance, stop)), found, guidance, stop)
            for stop in range(len(guidance.mean))
        ]

    def _seen(self, x_test: Floats) -> tuple[Guidance, PairOutputs]:
        guidance = self._guide.at(x_test)
        return guidance, PairOutputs.joined(list(self._finished(x_test, guidance, self._kept)))

    @np.errstate(all="ignore")  # `predict` reports an overflow
    def _estimate(
        self, pooling: Pooling, found: PairOutputs, guidance: Guidance, stop: int
    ) -> Moments:
        mean, unit = guidance.mean[stop], guidance.variance[stop]
        shift, ratio = pooling.moments(_deviations(found, guidance, stop))
        shift = self.share**MEAN_POWER * shift * np.sqrt(unit)
        variance = unit * ratio ** (self.share**VARIANCE_POWER)
        error = self.error_with(pooling.error)
        terms = {"infinite width": mean, "finite width": shift}
        return Moments(
            mean + shift,
            variance,
            None,
            error.mean * np.sqrt(variance),
            error.variance * variance,
            terms,
        )


def _deviations(
    found: PairOutputs, guidance: Guidance, stop: int, rows: np.ndarray | slice = slice(None)
) -> Deviations:
    unit = np.sqrt(guidance.variance[stop])
    plus, minus, twin = found.plus[stop], found.minus[stop], found.twin[stop]
    parts = (
        (plus + minus) / 2 - guidance.mean[stop],
        (plus - minus) / 2,
        twin,
        np.broadcast_to(found.twin_variance[stop] / unit, twin.shape),
        guidance.shapes[stop],
    )
    return Deviations(*((part / unit)[:, rows] for part in parts))
