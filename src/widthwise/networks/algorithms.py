"""Ways to train a network on half the summed squared error."""

import math
from dataclasses import dataclass
from typing import Any

from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import InvalidInput


@dataclass(frozen=True)
class GradientFlow:
    """Gradient descent with a vanishing step, run for `time`; by default to convergence."""

    time: float = math.inf

    def __post_init__(self) -> None:
        time = math.inf if self.time is None else self.time
        object.__setattr__(self, "time", as_number(time, "time", at_least=0, infinite=True))


@dataclass(frozen=True)
class GradientDescent:
    """Full-batch gradient descent for `steps` steps of size `rate`; by default to convergence."""

    rate: float
    steps: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", as_number(self.rate, "rate", above=0))
        steps = (
            None if self.steps in (None, math.inf) else as_count(self.steps, "steps", at_least=0)
        )
        object.__setattr__(self, "steps", steps)

    @property
    def time(self) -> float:
        """That of the gradient flow which small steps follow."""
        return math.inf if self.steps is None else self.rate * self.steps


@dataclass(frozen=True)
class DirectOptimization:
    """The exact fit that moves the parameters only within the span of their initial gradients."""


Algorithm = GradientFlow | GradientDescent | DirectOptimization


def as_algorithm(algorithm: Any) -> Algorithm:
    """`algorithm`, once it is known to be one; None is gradient flow to convergence."""
    if algorithm is None:
        return GradientFlow()
    if not isinstance(algorithm, Algorithm):
        raise InvalidInput(
            "algorithm must be GradientFlow(), GradientDescent(rate, steps) or "
            f"DirectOptimization(), not {algorithm!r}."
        )
    return algorithm
