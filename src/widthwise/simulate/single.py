"""One real network, as a JAX function of its parameters."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Annotated

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_count, as_number, as_rows, as_targets
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import require_memory
from widthwise.core.tiles import in_tiles
from widthwise.models.layered import LayeredModel, Stack
from widthwise.models.trees import as_float64, entry, moved
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.network import Network, as_network
from widthwise.simulate.trainers.trainer import Trainer

_forward = bounded_jit(LayeredModel.apply)


def network(
    net: Network, features: int | tuple[int, ...], outputs: int | None = None, *, seed: int = 0
) -> "RealNetwork":
    """Draw one network from the prior.

    Args:
        features: Their number, or the shape of one row.
        outputs: By default the readout's width, or 1.
    """
    net = as_network(net)
    shape = tuple(as_count(size, "features") for size in np.atleast_1d(features).tolist())
    outputs = as_count(net.outputs or 1 if outputs is None else outputs, "outputs")
    model = LayeredModel.of(net, shape, outputs)
    require_memory("A network", model.size, lambda n: 4 * n, "weights")
    rng = np.random.default_rng(as_count(seed, "seed", at_least=0))
    parameters = as_float64(model.standard_draw(rng))
    return RealNetwork(net, shape, model, parameters, model.from_standard(parameters))


@dataclass(frozen=True, eq=False, repr=False)
class RealNetwork:
    """A network with weights. Call it on rows for its outputs, (rows, outputs).

    Attributes:
        shape: Of one row.
        parameters: Stacks of layers, of variance 1 before training. Plain gradient descent on
            them is training with the network's `weight_rate` and `bias_rate`.
        weights: The parameters of `model`, which carry their own variances.
    """

    net: Network
    shape: tuple[int, ...]
    model: LayeredModel
    parameters: list[Stack]
    weights: list[Stack]

    def apply(
        self, parameters: list[Stack], x: Annotated[Array, "rows *features"]
    ) -> Annotated[Array, "rows outputs"]:
        """The outputs at other parameters. JAX can trace it, in the caller's precision."""
        change = self.model.rated(moved(parameters, self.parameters, -1.0), 0.5)
        with jax.default_matmul_precision("highest"):
            return self.model(moved(self.weights, change), jax.numpy.asarray(x))

    @in_float64
    def __call__(
        self, x: Annotated[ArrayLike, "rows *features"]
    ) -> Annotated[Floats, "rows outputs"]:
        outputs = functools.partial(_forward, self.model, jax.device_put(self.weights))
        return in_tiles(outputs, as_rows(x, shape=self.shape), axis=0, row_size=self.model.values)

    def train(
        self,
        x: Annotated[ArrayLike, "rows *features"],
        y: Annotated[ArrayLike, "rows *outputs"],
        algorithm: Algorithm | None = None,
        *,
        ridge: float = 0.0,
        tolerance: float = 1e-6,
    ) -> "RealNetwork":
        """This network after training.

        `tolerance` is the relative error of gradient flow. At an activation's corner the error is
        that of descent in small steps instead.
        """
        x = as_rows(x, shape=self.shape)
        y = as_targets(y, len(x))
        if y[0].size != (outputs := self.model.readout.fan_out):
            raise InvalidInput(f"y has {y[0].size} outputs, but the network has {outputs}.")
        ridge = as_number(ridge, "ridge", at_least=0)
        tolerance = as_number(tolerance, "tolerance", above=0)
        trainer = Trainer(self.net, x, y, as_algorithm(algorithm), ridge, tolerance=tolerance)
        trainer.require_room()
        start = entry(self.weights, None)
        batch = trainer.restored(start, trainer.train(start, 1).weights)
        weights = as_float64(entry(batch, (0, 0)))
        change = self.model.rated(moved(weights, self.weights, -1.0), -0.5)
        return dataclasses.replace(self, parameters=moved(self.parameters, change), weights=weights)

    def __repr__(self) -> str:
        return f"RealNetwork({self.net!r})"
