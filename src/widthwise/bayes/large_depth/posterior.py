"""The posterior of a shaped network as a series in 1/width, in the limit of large depth."""

import math
from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.first_order.contractions import leave_one_out_units
from widthwise.bayes.first_order.expansion import truncation
from widthwise.bayes.large_depth.any_order import AnyOrder
from widthwise.bayes.large_depth.diffusion import ordered_strengths
from widthwise.bayes.large_depth.evidence import FeatureProcess, evidence_terms
from widthwise.bayes.large_depth.second_order import SecondOrder
from widthwise.bayes.large_depth.sizes import require_covariance, require_order
from widthwise.bayes.large_depth.wick import Contractions, Probes
from widthwise.bayes.problem import Problem, TheoryPosterior
from widthwise.core.accuracy import Error
from widthwise.core.arrays import Floats, blocks, root_mean_square
from widthwise.core.checks import as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.results import Moments, Prediction
from widthwise.prior.shaped.features import Strengths, as_shaped, feature_map, strengths

_LEFT_OUT_ROWS, _LEFT_OUT_ROWS_PAST_FIRST = 256, 64
_ROUNDING = 1e-12
# Where rounding can grow by more than the first, it is measured, and held to the second of a term.
_SAFE_GROWTH, _TERM_ROUNDING = 1e8, 1e-3


class HigherCumulants(NamedTuple):
    """The predictive's third and fourth cumulants, in the form of the targets."""

    third: Annotated[Floats, "test_rows *outputs"]
    fourth: Annotated[Floats, "test_rows *outputs"]


class LargeDepth(TheoryPosterior):
    """Hanin and Zlokapa's series, cut at `order`. The first is Propositions 5.1 and 5.2.

    Attributes:
        evidence_series: What each order adds to `log_evidence`, from the Gaussian process's on.
        evidence_terms: The parts of the first-order change in `log_evidence`.
        expansion_parameter: How far first order moves the leave-one-out predictions: the RMS of
            the mean's change in noise-free deviations and of the variance's relative change.
    """

    method = "large-depth"

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, problem: Problem, order: int = 1) -> None:
        super().__init__(problem)
        self._block_rows = 512
        self._net = net = as_shaped(problem.net)
        self._order = order = order if net.widths else min(order, 1)
        require_order(order, self._rows, self._outputs, net.psi == 0)
        features, lam = feature_map(net, problem.x), strengths(net)
        self._process = process = FeatureProcess(features, problem.targets, problem.noise)
        kept = lam if order else Strengths(0.0, 0.0, 0.0)
        self.evidence_terms = evidence_terms(process, kept)
        series = [process.log_evidence, sum(self.evidence_terms)][: order + 1]
        self._contractions = Contractions(process, kept)
        self._higher: SecondOrder | AnyOrder | None = None
        if order > 1:
            self._higher = self._past_first_order()
            series += self._higher.evidence.tolist()
        self.evidence_series, self.log_evidence = tuple(series), sum(series)
        self._judge(lam)
        if not math.isfinite(self.log_evidence + (sum(self.error) if order else 0)):
            raise OutOfRange("The large-depth evidence overflows: rescale the inputs or targets.")

    def predict(self, x_test: ArrayLike, *, covariance: bool = False) -> Prediction:
        """Predict at the rows of `x_test`; `covariance=True` adds the covariance between them."""
        self._test_features(x_test)  # the remedy for a blow-up must cover every block of rows
        return super().predict(x_test, covariance=covariance)

    def higher_cumulants(
        self, x_test: Annotated[ArrayLike, "test_rows features"]
    ) -> HigherCumulants:
        """How far each predictive is from a Gaussian. Both are of first order in 1/width."""
        features = self._test_features(x_test)
        parts = [
            self._contractions.higher_cumulants(self._contractions.residuals(features[block]))
            for block in blocks(len(features), self._block_rows)
        ]
        return HigherCumulants(*np.concatenate(parts, axis=1).reshape(2, -1, *self._output_shape))

    def _test_features(self, x_test: ArrayLike) -> Floats:
        return feature_map(self._net, as_inputs(x_test, "x_test", self._row_shape[0]), "x_test")

    def _past_first_order(self) -> SecondOrder | AnyOrder:
        """Order k has 2k factors of M, and they nearly cancel if the rows are nearly dependent."""
        process, order = self._process, self._order
        kind, lam = SecondOrder if order == 2 else AnyOrder, ordered_strengths(self._net, order)
        higher = kind(process, lam)
        if process.variances.max() * process.precision.max() > _SAFE_GROWTH ** (1 / (2 * order)):
            nudged = process.features * (1 + 2.0**-50)  # which changes only the rounding
            again = kind(FeatureProcess(nudged, self._problem.targets, process.noise), lam).evidence
            if (abs(again - higher.evidence) > _TERM_ROUNDING * abs(again) + _ROUNDING).any():
                raise OutOfRange(
                    f"The training rows are so nearly dependent that rounding spoils order {order} "
                    "of the large-depth posterior: add noise, or use a lower order."
                )
        return higher

    def _judge(self, lam: Strengths) -> None:
        """Set `error` from the last term kept, or at order 0 from the first if it has a value."""
        self.expansion_parameter = math.nan
        with suppress(OutOfRange):
            self._process.require_first_order(lam)
            first = self._contractions if self._order else Contractions(self._process, lam)
            probes = self._left_out(_LEFT_OUT_ROWS)
            self.error = _size(first.mean(probes), first.variance(probes))
            self.expansion_parameter = math.hypot(*self.error)
        if self._higher:
            mean, variance = self._higher.changes(self._left_out(_LEFT_OUT_ROWS_PAST_FIRST))
            self.error = _size(mean[-1], variance[-1])
        elif self._order:
            self.error = truncation(self.expansion_parameter)

    def _left_out(self, most: int) -> Probes:
        """Evenly spaced training rows, each left out, in units of its noise-free deviation."""
        precision = self._process.precision
        units = leave_one_out_units(precision, self._problem.noise)
        if not units.any():  # a zero row says nothing
            return self._contractions.combinations(np.zeros((1, self._rows)))
        rows = np.flatnonzero(units)
        rows = rows[:: -(-len(rows) // most)]
        return self._contractions.combinations(precision[rows] / units[rows, None])

    @np.errstate(over="ignore", invalid="ignore")
    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        process, contractions = self._process, self._contractions
        features = self._test_features(x_test)
        if covariance:
            linear = self._net.psi == 0
            require_covariance(self._order, self._rows, self._outputs, len(features), linear)
        probes = contractions.residuals(features)
        terms = {"infinite width": features @ process.theta}
        if self._order:
            terms["first order"] = contractions.mean(probes)
        # As a sum of squares, the Gaussian process's covariance loses nothing to cancellation.
        root = np.hstack([probes.total, math.sqrt(process.noise) * probes.solved])
        variance = np.vecdot(root, root)[:, None] + contractions.variance(probes)
        if self._higher:
            changes = self._higher.changes(probes)
            terms |= {f"order {order}": term for order, term in enumerate(changes.mean, 2)}
            variance += changes.variance.sum(axis=0)
        size = np.vecdot(features, features)[:, None] + terms["infinite width"] ** 2
        variance[(variance < 0) & (variance > -_ROUNDING * size)] = 0.0
        joint = None
        if covariance:
            joint = contractions.covariance(probes)
            np.einsum("soto->ost", joint)[...] += root @ root.T
            if self._higher:
                joint += self._higher.covariance(probes)
        return Moments(np.sum([*terms.values()], axis=0), variance, joint, terms=terms)

    def _covariance_floats(self, rows: int) -> float:
        floats = (3 * self._outputs**2 + 6) * rows**2 + (2 * self._outputs + 12) * rows * self._rows
        return floats * (8 if self._order == 2 else 1)  # its cache of products


def _size(mean: Floats, variance: Floats) -> Error:
    return Error(float(root_mean_square(mean)), float(root_mean_square(variance)))
