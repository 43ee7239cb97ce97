"""An ensemble's default control variate, from the tangent kernel of a few untrained networks."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.repeats import counted_modes, row_groups
from widthwise.networks.activations import Activation
from widthwise.networks.algorithms import GradientDescent, GradientFlow
from widthwise.simulate.layers import (
    Layers,
    Scales,
    finite_widths,
    initial_layers,
    tangent,
    tangent_kernel,
)
from widthwise.simulate.tiles import in_tiles
from widthwise.simulate.trainers.trainer import Trainer

_NEURONS = 1024
_MOST_NETWORKS = 16


class PilotGain:
    """Maps test rows to the gain with which a frozen tangent kernel would fit the residuals.

    It need only be rough, since any gain leaves the estimates unbiased.
    """

    def __init__(self, trainer: Trainer, x: Floats, seed: int) -> None:
        self._trainer, self._seed, self._groups = trainer, seed, row_groups(x)
        weights = trainer.course.weights
        values, vectors = counted_modes(self._kernel(trainer.inputs), weights**2)
        algorithm, time = trainer.algorithm, math.inf
        if isinstance(algorithm, GradientFlow | GradientDescent):
            time = trainer.course.end * (trainer.course.rate or 1.0)
        # The gain is for one copy of each row, and the copies share it.
        shares = (vectors / np.maximum(weights, 1)[:, None] ** 2)[self._groups]
        self._filter = (vectors * (-np.expm1(-values * time) / values)) @ shares.T

    def __call__(self, x_test: Floats) -> Floats:
        return self._kernel(x_test / math.sqrt(x_test.shape[1])) @ self._filter

    @in_float64
    def _kernel(self, x: Floats) -> Floats:
        net, inputs = self._trainer.net, self._trainer.inputs
        count = min(math.ceil(_NEURONS / min(finite_widths(net))), _MOST_NETWORKS)
        rng, total = np.random.default_rng([self._seed, 0, 1]), np.zeros((len(x), len(inputs)))
        for _ in range(count):
            layers = jax.tree.map(np.float64, initial_layers(net, x.shape[1], 1, rng))
            kernel = functools.partial(_between, net.phi, self._trainer.course.scales, layers)
            total += in_tiles(functools.partial(kernel, inputs), x, axis=0)
        return total / count


@functools.partial(jax.jit, static_argnums=0)
def _between(phi: Activation, scales: Scales, layers: Layers, x: Array, x_test: Array) -> Array:
    both = jnp.concatenate([x_test, x])
    jacobian = tangent(phi, scales, layers, both, jnp.ones(len(both)))
    test = jax.tree.map(lambda leaf: leaf[..., : len(x_test), :], jacobian)
    train = jax.tree.map(lambda leaf: leaf[..., len(x_test) :, :], jacobian)
    return tangent_kernel(scales, test, train)
