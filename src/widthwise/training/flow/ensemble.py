"""The ensemble under gradient flow as a fit, from a sample of neurons."""

import numpy as np

from widthwise.core.arrays import Floats, blocks
from widthwise.core.linalg import with_variances
from widthwise.core.results import Fit, Moments
from widthwise.training.flow.sample import NeuronSample

TERMS = ("infinite width", "NTK shift", "NTK fluctuation", "dNTK", "ddNTK")


class FlowEnsemble(Fit):
    """Trained networks at first order in 1/width, at any time of gradient flow.

    Attributes:
        samples: How many neurons were trained, over all layers.
        noise: The standard errors' relative size, at probe rows among the training rows.
    """

    method = "first-order"

    def __init__(
        self, x: Floats, y: Floats, sample: NeuronSample, samples: int | None, *, safe: bool
    ) -> None:
        """Grow `sample` to `samples` neurons or, if None, as far as the standard error needs.

        `safe` keeps variances positive. It also scales a correction whose error stayed above a
        third of it by signal / (signal + noise), so that it is expected to beat no correction.
        """
        super().__init__(x, y)
        self._sample, self._safe = sample, safe
        self.noise = sample.grow(samples)
        self.samples = sum(sample.batches) * sample.expansion.setting.batch
        self.expansion_parameter = sample.parameter
        shares = self.noise.of_correction
        self._mean_scale, self._variance_scale = 1 / (1 + safe * (shares > 1 / 3) * shares**2)
        entries = len(sample.batches) * len(sample.expansion.x)
        self._block_rows = 128 * int(np.clip((1 << 14) // entries, 1, 16))

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        with np.errstate(all="ignore"):  # `predict` reports an overflow
            pieces = [self._marginals(x_test[b]) for b in blocks(len(x_test), self._block_rows)]
            *terms, variance, mean_se, variance_se = np.concatenate(pieces, axis=1)
            joint = self._covariance(x_test, variance) if covariance else None
        named = dict(zip(TERMS, terms, strict=True))
        return Moments(np.sum(terms, axis=0), variance, joint, mean_se, variance_se, named)

    def _marginals(self, x_test: Floats) -> Floats:
        """The mean's terms, the variance and both standard errors, each as (rows, outputs)."""
        exact, views = self._sample.expansion.at(x_test)
        found = self._sample.corrections(views)
        terms = (self._mean_scale * term for term in (exact.mean_shift, *found.terms))
        frozen = np.maximum(exact.variance, 0)
        variance = frozen + self._variance_scale * (exact.variance_shift + found.totals[1])
        if self._safe:
            # Below half of its value at infinite width, the straight line goes on as a decay.
            decay = frozen / 2 * np.exp(2 * variance / np.where(frozen > 0, frozen, np.inf) - 1)
            variance = np.where(variance < frozen / 2, decay, variance)
        # At a training row the terms cancel, and rounding may leave them just below zero.
        variance[(-1e-7 * exact.initial_variance[0] < variance) & (variance < 0)] = 0.0
        return np.array([exact.mean, *terms, variance, *found.errors])[:, 0].swapaxes(1, 2)

    def _covariance(self, x_test: Floats, variance: Floats) -> Floats:
        exact, views = self._sample.expansion.at(x_test, joint=True)
        joint = self._variance_scale * self._sample.covariance(views).transpose(1, 0, 3, 2)
        for output in range(self._outputs):
            joint[:, output, :, output] += exact.variance[0]
            joint[:, output, :, output] += self._variance_scale * exact.variance_shift[0]
        return with_variances(joint, variance)

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"samples": str(self.samples)}
