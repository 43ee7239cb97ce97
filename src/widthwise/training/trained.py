"""The front of `trained`: check the question and choose the method."""

from numpy.typing import ArrayLike

from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_choice, as_inputs, as_number, as_targets
from widthwise.core.results import Fit
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.mlp import Network, as_network
from widthwise.training.frozen import FrozenFit

METHODS = ("auto", "infinite")


@in_float64
def trained(
    net: Network,
    x: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: Algorithm | None = None,
    ridge: float = 0.0,
    method: str = "auto",
    seed: int = 0,
) -> Fit:
    """The ensemble of networks, each trained from its own initialisation."""
    net, algorithm = as_network(net), as_algorithm(algorithm)
    x = as_inputs(x)
    y = as_targets(y, len(x))
    as_choice(method, "method", METHODS)
    return FrozenFit(net, x, y, algorithm, as_number(ridge, "ridge", at_least=0))
