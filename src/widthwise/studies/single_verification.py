"""One network's two formulas beside its real training."""

import math
import time
from dataclasses import dataclass
from typing import Annotated

from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, root_mean_square
from widthwise.core.checks import as_choice
from widthwise.core.errors import OutOfRange
from widthwise.core.results import Prediction
from widthwise.networks.algorithms import Algorithm
from widthwise.routes.route import TOLERANCE
from widthwise.training.single.network import SingleNetwork

_FORMULAS = ("linear", "first-order")
_REAL_TOLERANCE = TOLERANCE / 10  # so that the judge's own steps decide no verdict


@dataclass(frozen=True, eq=False, repr=False)
class SingleVerification:
    """Predictions for the same test rows.

    Attributes:
        initial: The outputs before training.
        theories, refusals: By method, its prediction or else why it has none.
        seconds: The wall time of each method and of "real", with any compilation.
    """

    initial: Annotated[Floats, "test_rows *outputs"]
    theories: dict[str, Prediction]
    refusals: dict[str, str]
    real: Prediction
    seconds: dict[str, float]

    def gap(self, theory: str) -> float:
        """Its distance from the real network, as a share of how far training moved the outputs."""
        miss = root_mean_square(self.theories[theory].mean - self.real.mean)
        move = root_mean_square(self.initial.ravel() - self.real.mean.ravel())
        return float(miss / move) if move else math.inf if miss else 0.0

    def verdict(self) -> str:
        """What the comparison shows, in a sentence."""
        best = min(self.theories, key=self.gap, default=None)
        if best is None or self.gap(best) > TOLERANCE:
            return "Neither formula predicts this training."
        return f'Method "{best}" is closest: it is off by {self.gap(best):.2%} of the move.'

    def __repr__(self) -> str:
        lines = [f"{'':<13}{'stated':>8}{'found':>8}{'seconds':>9}"]
        for name, own in self.theories.items():
            errors = f"{own.error.mean:>8.2g}{self.gap(name):>8.2g}"
            lines.append(f"{name:<13}{errors}{self.seconds[name]:>9.2f}")
        lines += (f"{name:<13}{reason}" for name, reason in self.refusals.items())
        return "\n".join([*lines, f"{'real':<29}{self.seconds['real']:>9.2f}", self.verdict()])


def verify_single(
    network: SingleNetwork,
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike,
    algorithm: Algorithm | None,
    method: str,
    budget: float,
) -> SingleVerification:
    """Both formulas, or the one that is named."""
    initial, theories, refusals, seconds = network(x_test), {}, {}, {}

    def timed(name: str, method: str) -> Prediction:
        start = time.perf_counter()
        fit = network.trained(x, y, algorithm, method, tolerance=_REAL_TOLERANCE, budget=budget)
        prediction = fit.predict(x_test)
        seconds[name] = time.perf_counter() - start
        return prediction

    for name in _FORMULAS if method == "auto" else [as_choice(method, "method", _FORMULAS)]:
        try:
            theories[name] = timed(name, name)
        except OutOfRange as error:
            refusals[name] = str(error)
    return SingleVerification(initial, theories, refusals, timed("real", "simulated"), seconds)
