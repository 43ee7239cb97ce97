"""The checked question that every method starts from, and the base of theory's answers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_number, as_rows, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.repeats import merge_repeats
from widthwise.core.results import Posterior
from widthwise.networks.activations import LINEAR
from widthwise.networks.mlp import MLP, mlp_of
from widthwise.networks.network import Network, as_network, require_outputs
from widthwise.simulate.sampling.target import Target


@dataclass(frozen=True)
class Problem:
    """A network, training rows and the likelihood's variance. Without noise no row repeats."""

    net: Network
    x: Floats
    y: Floats
    noise: float

    @property
    def targets(self) -> Floats:
        """`y` as (rows, outputs), whatever form the user gave it."""
        return self.y.reshape(len(self.y), -1)

    def target(self) -> Target:
        """What chains on real networks sample."""
        return Target(self.net, self.x, self.y, self.noise)

    @property
    def has_theory(self) -> bool:
        """Whether the 1/width theory can read the network."""
        return mlp_of(self.net, self.x.shape[1:], rates=False) is not None

    @property
    def mlp(self) -> MLP:
        """The network, for what only the 1/width theory gives."""
        if (mlp := mlp_of(self.net, self.x.shape[1:], rates=False)) is None:
            raise InvalidInput(
                "The 1/width theory needs an MLP: a chain of Dense layers on vectors, with one "
                'activation and the same variances in every layer. Use method="auto".'
            )
        return mlp


def as_problem(net: Network, x: ArrayLike, y: ArrayLike, noise: float) -> Problem:
    """Check the arguments. Without noise, equal rows become one with their average target."""
    net, x = as_network(net), as_rows(x)
    y, noise = as_targets(y, len(x)), as_number(noise, "noise", at_least=0)
    require_outputs(net, y[0].size)
    mlp = mlp_of(net, x.shape[1:], rates=False)
    net = mlp or net
    if noise > 0:
        return Problem(net, x, y, noise)
    distinct = merge_repeats(x, y)
    if mlp and mlp.phi == LINEAR and len(distinct.x) < len(x):
        # A linear network cannot reach every target, and in least squares each repeat counts.
        features = np.column_stack([x, np.full(len(x), float(mlp.bias_variance > 0))])
        distinct = merge_repeats(x, features @ np.linalg.lstsq(features, y)[0])
    return Problem(net, distinct.x, distinct.y, noise)


def require_one_regime(net: Network) -> None:
    """Refuse a network that is neither a real one nor the limit of one."""
    if not (net.is_finite or net.is_infinite):
        raise InvalidInput(
            "Some hidden layers have a width and some have none: give every one a width, "
            'or use method="infinite".'
        )


class TheoryPosterior(Posterior):
    """A posterior from formulas, whose evidence comes with it."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.x, problem.y)
        self._problem = problem

    def _summary(self) -> dict[str, str]:
        error = f" ± {self.log_evidence_se:.2g}" if self.log_evidence_se else ""
        return super()._summary() | {"log_evidence": f"{self.log_evidence:.6g}{error}"}
