"""One trained network."""

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.results import Fit, Moments
from widthwise.training.single import jets
from widthwise.training.single.problem import SingleProblem
from widthwise.training.single.series import TERMS, Series


class SingleFit(Fit):
    """A formula's prediction has its terms, and none has a variance.

    With no spread to measure by, `error.mean` is a share of how far training moves the outputs:
    both as root mean squares over the probe rows. `error.variance` is 0.
    """

    def __init__(self, problem: SingleProblem, method: str, outcome: Series | jets.Start) -> None:
        """The `outcome` is a formula, or the network with its trained parameters."""
        super().__init__(problem.x, problem.y)
        self.method, self._outcome, self._as_rows = method, outcome, problem.as_rows
        self.expansion_parameter = getattr(outcome, "expansion_parameter", 0.0)

    def _test_rows(self, x_test: ArrayLike) -> Floats:
        return self._as_rows(x_test, "x_test", self._row_shape)

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        joint = np.zeros((len(x_test),) * 2) if covariance else None
        if not isinstance(self._outcome, Series):
            return Moments(jets.outputs_in_tiles(self._outcome, x_test), np.zeros(1), joint)
        terms = self._outcome.terms(x_test)
        return Moments(
            terms.sum(0), np.zeros(1), joint, terms=dict(zip(TERMS, terms, strict=False))
        )
