"""An ensemble's default control variate, from the tangent kernel of a few untrained networks."""

import functools
import math

import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.compilation import bounded_jit
from widthwise.core.repeats import counted_modes
from widthwise.core.tiles import in_tiles
from widthwise.models.layered import LayeredModel, Stack
from widthwise.models.tangent import tangent_kernel
from widthwise.models.trees import as_float64
from widthwise.networks.algorithms import GradientDescent
from widthwise.simulate.trainers.trainer import Trainer

_NEURONS = 1024
_MOST_NETWORKS = 16


class PilotGains:
    """Maps test rows to the gains with which a frozen tangent kernel would fit the residuals.

    They need only be rough, since any gain leaves the estimates unbiased.
    """

    def __init__(self, trainer: Trainer, seed: int) -> None:
        self._trainer, self._seed = trainer, seed
        weights, algorithm = trainer.objective.weights[:, 0], trainer.algorithm
        values, vectors = counted_modes(self._kernel(trainer.inputs), weights**2)
        values = values + (trainer.objective.ridge or 0.0)
        rate = algorithm.rate if isinstance(algorithm, GradientDescent) else 1.0
        gains = -np.expm1(-values * rate * np.array(trainer.stops)[:, None]) / values
        self._vectors, self._filters = vectors, gains[:, :, None] * vectors.T

    def __call__(self, x_test: Floats) -> Floats:
        return self._kernel(x_test) @ self._vectors @ self._filters

    @in_float64
    def _kernel(self, x: Floats) -> Floats:
        model, inputs = self._trainer.model.with_outputs(1), self._trainer.inputs
        count = min(
            math.ceil(_NEURONS / min(model.values, model.readout.fan_in + 1)), _MOST_NETWORKS
        )
        size = 4 * (model.values + model.shared)
        rng, total = np.random.default_rng([self._seed, 0, 1]), np.zeros((len(x), len(inputs)))
        for _ in range(count):
            weights = as_float64(model.from_standard(model.standard_draw(rng)))

            def rows(tile: Floats, weights: list[Stack] = weights) -> Floats:
                between = functools.partial(_between, model, weights, tile)
                return in_tiles(between, inputs, axis=1, row_size=size)

            total += in_tiles(rows, x, axis=0, row_size=size)
        return total / count


@bounded_jit
def _between(model: LayeredModel, weights: list[Stack], x: Array, x2: Array) -> Array:
    return tangent_kernel(model.tangent(weights, x), model.tangent(weights, x2))[:, 0, :, 0]
