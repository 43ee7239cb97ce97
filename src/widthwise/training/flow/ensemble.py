"""The ensemble under gradient flow as a fit, from a sample of neurons."""

import numpy as np

from widthwise.core.arrays import Floats, blocks
from widthwise.core.linalg import with_variances
from widthwise.core.results import Fit, Moments
from widthwise.training.flow.sample import NeuronSample
from widthwise.training.frozen import kept_positive

TERMS = ("infinite width", "NTK shift", "NTK fluctuation", "dNTK", "ddNTK")


class FlowEnsemble(Fit):
    """Trained networks at first order in 1/width, at any time of gradient flow.

    Attributes:
        samples: How many neurons were trained, over all layers.
        safe: Whether variances are kept positive.
    """

    method = "first-order"
    safe = False

    def __init__(self, x: Floats, y: Floats, sample: NeuronSample) -> None:
        super().__init__(x, y)
        self._sample, self.expansion_parameter = sample, sample.parameter
        self.samples = sum(sample.batches) * sample.expansion.setting.batch
        entries = len(sample.batches) * len(sample.expansion.x) * len(sample.expansion.grid.read)
        self._block_rows = 128 * int(np.clip((1 << 14) // entries, 1, 16))

    @np.errstate(all="ignore")  # `predict` reports an overflow
    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        pieces = [self._marginals(x_test[b])[:, -1] for b in blocks(len(x_test), self._block_rows)]
        moments = _as_moments(np.concatenate(pieces, axis=1))
        joint = self._covariance(x_test, moments.variance) if covariance else None
        return moments._replace(covariance=joint)

    @np.errstate(all="ignore")
    def _moments_on_the_way(self, x_test: Floats) -> list[Moments]:
        return [*map(_as_moments, self._marginals(x_test).swapaxes(0, 1))]

    def _marginals(self, x_test: Floats) -> Floats:
        """The mean's terms, the variance and both standard errors, each (times, rows, outputs)."""
        exact, views = self._sample.expansion.at(x_test)
        found = self._sample.corrections(views)
        frozen = np.maximum(exact.variance, 0)
        variance = frozen + exact.variance_shift + found.totals[1]
        if self.safe:
            variance = kept_positive(variance, frozen)
        # At a training row the terms cancel, and rounding may leave them just below zero.
        variance[(-1e-7 * exact.initial_variance[0] < variance) & (variance < 0)] = 0.0
        return np.array([exact.mean, exact.mean_shift, *found.terms, variance, *found.errors]).mT

    def _covariance(self, x_test: Floats, variance: Floats) -> Floats:
        exact, views = self._sample.expansion.at(x_test, joint=True)
        joint = self._sample.covariance(views).transpose(1, 0, 3, 2)
        for output in range(self._outputs):
            joint[:, output, :, output] += exact.variance[0] + exact.variance_shift[0]
        return with_variances(joint, variance)

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"samples": str(self.samples)}


def _as_moments(marginals: Floats) -> Moments:
    *terms, variance, mean_se, variance_se = marginals
    named = dict(zip(TERMS, terms, strict=True))
    return Moments(np.sum(terms, axis=0), variance, None, mean_se, variance_se, named)
