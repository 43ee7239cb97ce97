"""Turn regression on class labels into probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from widthwise.core.arrays import Floats


def class_targets(labels: np.ndarray, classes: int) -> Floats:
    """One indicator for each class; of two classes only the second, which says it all."""
    return np.eye(classes)[labels][:, int(classes == 2) :]


class Calibration(NamedTuple):
    """Probabilities are softmax(sharpness * predicted indicators + offsets)."""

    sharpness: float
    offsets: Floats

    @classmethod
    def of(cls, held_out: Floats, labels: np.ndarray, classes: int) -> "Calibration":
        """Minimise the log loss of indicators that were predicted without their own rows."""
        scores = _every_class(held_out, classes)
        # Half a stray row for each class keeps the sharpness finite when the classes separate.
        doubt = 0.5 / (np.bincount(labels, minlength=classes)[labels, None] + 1)
        right = np.eye(classes)[labels]
        soft = (1 - doubt) * right + doubt * (1 - right) / max(classes - 1, 1)

        def loss(parameters: Floats) -> tuple[float, Floats]:
            sharpness, offsets = parameters[0], parameters[1:]
            logs = log_softmax(sharpness * scores + offsets, axis=1)
            excess = np.exp(logs) - soft
            gradient = np.append(np.sum(excess * scores), excess.sum(axis=0) + offsets)
            return offsets @ offsets / 2 - np.sum(soft * logs), gradient

        bounds = [(0.1, None), *[(None, None)] * classes]
        found = minimize(loss, np.append(3.0, np.zeros(classes)), jac=True, bounds=bounds).x
        return cls(float(found[0]), found[1:])

    def probabilities(self, indicators: Floats) -> Floats:
        """(rows, classes)."""
        scores = _every_class(indicators, len(self.offsets))
        return softmax(self.sharpness * scores + self.offsets, axis=1)


def _every_class(indicators: Floats, classes: int) -> Floats:
    return np.hstack([1 - indicators, indicators]) if classes == 2 else indicators
