"""The checked question that every route to a trained ensemble starts from."""

import functools
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_number, as_rows, as_targets
from widthwise.core.repeats import DistinctRows, merge_repeats
from widthwise.networks.algorithms import Algorithm, GradientFlow, as_algorithm
from widthwise.networks.network import Network, as_network, require_outputs


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """A network, its data and how it is trained.

    Attributes:
        y: In the user's form.
        earlier: Ascending times of gradient flow at which the ensemble is wanted too.
    """

    net: Network
    x: Floats
    y: Floats
    algorithm: Algorithm
    ridge: float = 0.0
    seed: int = 0
    earlier: tuple[float, ...] = ()

    @functools.cached_property
    def rows(self) -> DistinctRows:
        """With the targets as (rows, outputs)."""
        return merge_repeats(self.x, self.y.reshape(len(self.y), -1))

    @property
    def stops(self) -> list[Algorithm]:
        """The training that leads to each time that is wanted."""
        return [*map(GradientFlow, self.earlier), self.algorithm]


def as_problem(
    net: Any, x: ArrayLike, y: ArrayLike, algorithm: Any, ridge: float, seed: int
) -> TrainingProblem:
    """Check the caller's arguments."""
    net, x = as_network(net), as_rows(x)
    y = as_targets(y, len(x))
    require_outputs(net, y[0].size)
    ridge, seed = as_number(ridge, "ridge", at_least=0), as_count(seed, "seed", at_least=0)
    return TrainingProblem(net, x, y, as_algorithm(algorithm), ridge, seed)
