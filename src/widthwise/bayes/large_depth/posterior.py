"""The posterior of a shaped network at first order in 1/width, in the limit of large depth."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.first_order.contractions import leave_one_out_units
from widthwise.bayes.first_order.expansion import truncation
from widthwise.bayes.large_depth.evidence import FeatureProcess, evidence_terms
from widthwise.bayes.large_depth.wick import Contractions
from widthwise.bayes.problem import Problem, TheoryPosterior
from widthwise.core.arrays import Floats, blocks
from widthwise.core.checks import as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.results import Moments, Prediction
from widthwise.prior.shaped.features import as_shaped, feature_map, strengths

_LEFT_OUT_ROWS = 256
_ROUNDING = 1e-12


class HigherCumulants(NamedTuple):
    """The predictive's third and fourth cumulants, in the form of the targets."""

    third: Floats
    fourth: Floats


class LargeDepth(TheoryPosterior):
    """Propositions 5.1 and 5.2 of Hanin and Zlokapa: O(rows^3) to fit, O(rows^2) a test row.

    Attributes:
        evidence_terms: The parts of the first-order change in `log_evidence`.
        expansion_parameter: How far the correction moves the leave-one-out predictions: the RMS
            of the mean's change in noise-free deviations and of the variance's relative change.
    """

    method = "large-depth"

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._block_rows = 512
        self._net = as_shaped(problem.net)
        features, lam = feature_map(self._net, problem.x), strengths(self._net)
        self._process = FeatureProcess(features, problem.targets, problem.noise)
        self.evidence_terms = evidence_terms(self._process, lam)
        self.log_evidence = self._process.log_evidence + sum(self.evidence_terms)
        self._contractions = Contractions(self._process, lam)
        self.expansion_parameter = self._leave_one_out_change()
        self.error = truncation(self.expansion_parameter)
        if not math.isfinite(self.log_evidence + self.expansion_parameter):
            raise OutOfRange("The large-depth evidence overflows: rescale the inputs or targets.")

    def predict(self, x_test: ArrayLike, *, covariance: bool = False) -> Prediction:
        """Predict at the rows of `x_test`; `covariance=True` adds the covariance between them."""
        self._test_features(x_test)  # the remedy for a blow-up must cover every block of rows
        return super().predict(x_test, covariance=covariance)

    def higher_cumulants(self, x_test: ArrayLike) -> HigherCumulants:
        """How far each predictive is from a Gaussian. Both are of first order in 1/width."""
        features = self._test_features(x_test)
        parts = [
            self._contractions.higher_cumulants(self._contractions.residuals(features[block]))
            for block in blocks(len(features), self._block_rows)
        ]
        return HigherCumulants(*np.concatenate(parts, axis=1).reshape(2, -1, *self._output_shape))

    def _test_features(self, x_test: ArrayLike) -> Floats:
        return feature_map(self._net, as_inputs(x_test, "x_test", self._row_shape[0]), "x_test")

    def _leave_one_out_change(self) -> float:
        precision = self._process.precision
        units = leave_one_out_units(precision, self._problem.noise)
        rows = np.flatnonzero(units)  # a zero row says nothing
        if len(rows) == 0:
            return 0.0
        rows = rows[:: -(-len(rows) // _LEFT_OUT_ROWS)]
        probes = self._contractions.combinations(precision[rows] / units[rows, None])
        mean, variance = self._contractions.mean(probes), self._contractions.variance(probes)
        return float(np.sqrt(np.mean(mean**2 + variance**2)))

    @np.errstate(over="ignore", invalid="ignore")
    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        process, contractions = self._process, self._contractions
        features = self._test_features(x_test)
        probes = contractions.residuals(features)
        terms = {
            "infinite width": features @ process.theta,
            "first order": contractions.mean(probes),
        }
        # As a sum of squares, the Gaussian process's covariance loses nothing to cancellation.
        root = np.hstack([probes.total, math.sqrt(process.noise) * probes.solved])
        variance = np.vecdot(root, root)[:, None] + contractions.variance(probes)
        size = np.vecdot(features, features)[:, None] + terms["infinite width"] ** 2
        variance[(variance < 0) & (variance > -_ROUNDING * size)] = 0.0
        joint = None
        if covariance:
            joint = contractions.covariance(probes)
            np.einsum("soto->ost", joint)[...] += root @ root.T
        return Moments(terms["infinite width"] + terms["first order"], variance, joint, terms=terms)

    def _covariance_floats(self, rows: int) -> float:
        return (3 * self._outputs**2 + 6) * rows**2 + (2 * self._outputs + 12) * rows * self._rows
