"""One real network, as a JAX function of its parameters."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_count, as_inputs, as_number, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import require_memory
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.mlp import MLP
from widthwise.simulate.layers import (
    Layers,
    forward,
    moved,
    parameter_count,
    scaled,
    scales_of,
    standard_layers,
)
from widthwise.simulate.tiles import in_tiles
from widthwise.simulate.trainers.trainer import Trainer

_forward = jax.jit(forward, static_argnums=0)


def network(net: MLP, features: int, outputs: int = 1, *, seed: int = 0) -> "RealNetwork":
    """Draw one network from the prior."""
    features, outputs = as_count(features, "features"), as_count(outputs, "outputs")
    require_memory("A network", parameter_count(net, features, outputs), lambda n: 4 * n, "weights")
    rng = np.random.default_rng(as_count(seed, "seed", at_least=0))
    parameters = jax.tree.map(np.float64, standard_layers(net, features, outputs, rng))
    return RealNetwork(net, parameters, scaled(parameters, net.weight_variance, net.bias_variance))


@dataclass(frozen=True, eq=False, repr=False)
class RealNetwork:
    """A network with weights. Call it on rows for its outputs, (rows, outputs).

    Attributes:
        parameters: Stacks of layers, standard normal before training. Plain gradient descent on
            them is training with the network's `weight_rate` and `bias_rate`.
    """

    net: MLP
    parameters: Layers
    _layers: Layers

    def apply(self, parameters: Layers, x: Array) -> Array:
        """The outputs at other parameters. JAX can trace it, in the caller's precision."""
        net, change = self.net, moved(parameters, self.parameters, -1.0)
        layers = moved(self._layers, scaled(change, net.weight_rate, net.bias_rate))
        return forward(net.phi, scales_of(net), layers, x / math.sqrt(x.shape[-1]))[0]

    @in_float64
    def __call__(self, x: ArrayLike) -> Floats:
        x = as_inputs(x, features=self._layers[0].weight.shape[1])
        outputs = functools.partial(_forward, self.net.phi, scales_of(self.net), self._layers)
        return in_tiles(lambda tile: outputs(tile)[0], x / math.sqrt(x.shape[1]), axis=0)

    def train(
        self,
        x: ArrayLike,
        y: ArrayLike,
        algorithm: Algorithm | None = None,
        *,
        tolerance: float = 1e-6,
    ) -> "RealNetwork":
        """This network after training; `tolerance` is the relative error of gradient flow."""
        x = as_inputs(x, features=self._layers[0].weight.shape[1])
        y = as_targets(y, len(x))
        if y[0].size != (outputs := self._layers[-1].weight.shape[2]):
            raise InvalidInput(f"y has {y[0].size} outputs, but the network has {outputs}.")
        tolerance = as_number(tolerance, "tolerance", above=0)
        trainer = Trainer(self.net, x, y, as_algorithm(algorithm), tolerance)
        start = jax.tree.map(lambda leaf: leaf[None], self._layers)
        batch = trainer.restored(start, trainer.train(start, 1)[0])
        layers = jax.tree.map(lambda leaf: np.float64(leaf[0]), batch)
        mobility = (rate and 1 / rate for rate in (self.net.weight_rate, self.net.bias_rate))
        parameters = moved(self.parameters, scaled(moved(layers, self._layers, -1.0), *mobility))
        return dataclasses.replace(self, parameters=parameters, _layers=layers)

    def __repr__(self) -> str:
        return f"RealNetwork({self.net!r})"
