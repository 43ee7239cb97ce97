"""What the simulated fits share."""

from abc import abstractmethod

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.results import Fit, Moments


class SimulatedFit(Fit):
    """A fit whose predictions may run real networks again, so it remembers the last one."""

    method = "simulated"
    _last: tuple[Floats, Moments] | None = None

    @abstractmethod
    def _simulate(self, x_test: Floats, covariance: bool) -> Moments:
        """`_moments`, computed afresh."""

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        if not covariance and (last := self._last) and np.array_equal(last[0], x_test):
            return last[1]
        moments = self._simulate(x_test, covariance)
        self._last = x_test.copy(), moments._replace(covariance=None)
        return moments
