"""Turn regression on class labels into probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from widthwise.core.arrays import Floats
from widthwise.tables.fitting.evidence import Numbers, Prior, maximise

_STRAY = 0.25  # of a wrongly labelled row in each class, which keeps the sharpness finite
_KNEE, _SOFTNESS = 0.15, 0.125  # of the hinge, in indicators


def class_targets(labels: np.ndarray, classes: int) -> Floats:
    """One indicator for each class; of two classes only the second, which says it all."""
    return np.eye(classes)[labels][:, int(classes == 2) :]


class Calibration(NamedTuple):
    """Probabilities are softmax(sharpness * indicators + bend * hinge(indicators) + offsets).

    The hinge lets indicators near and below 0, which tell less, have a sharpness of their own.
    """

    sharpness: float
    bend: float
    offsets: Floats

    @classmethod
    def of(cls, held_out: Floats, indicators: Floats, weights: Floats) -> "Calibration":
        """Minimise the log loss of indicators that were predicted without their own rows."""
        scores, right = _every_class(held_out), _every_class(indicators)
        classes, hinges = right.shape[1], _hinge(scores)
        doubt = _STRAY / (right @ (weights @ right) + 1)[:, None]
        soft = weights[:, None] * ((1 - doubt) * right + doubt * (1 - right) / (classes - 1))

        def trial(numbers: Numbers) -> "Calibration":
            """Both slopes stay positive."""
            upper, lower = np.exp([numbers["upper"], numbers["upper"] + numbers["lower"]]).tolist()
            return cls(upper, upper - lower, numbers["offsets"])

        def likelihood(numbers: Numbers) -> tuple[float, Numbers]:
            sharpness, bend, offsets = trial(numbers)
            logs = log_softmax((sharp := sharpness * scores + bend * hinges) + offsets, axis=1)
            lack = soft - weights[:, None] * np.exp(logs)
            return np.sum(soft * logs), {
                "upper": np.sum(lack * sharp),
                "lower": np.sum(lack * hinges) * (bend - sharpness),
                "offsets": lack.sum(axis=0),
            }

        priors = {
            "upper": Prior(1.5, 1),
            "lower": Prior(0.0, 0.7),
            "offsets": Prior(0 * right[0], 1),
        }
        return trial(maximise(likelihood, priors, slack=0.001))

    def probabilities(self, indicators: Floats) -> Floats:
        """Along the last axis."""
        scores = _every_class(indicators)
        return softmax(self.sharpness * scores + self.bend * _hinge(scores) + self.offsets, axis=-1)


def _hinge(scores: Floats) -> Floats:
    return _SOFTNESS * np.logaddexp(0, (_KNEE - scores) / _SOFTNESS)


def _every_class(indicators: Floats) -> Floats:
    lone = indicators.shape[-1] == 1
    return np.concatenate([1 - indicators, indicators], axis=-1) if lone else indicators
