"""What one chunk of the last hidden layer's neurons adds to the sums of `inner_layer`.

Here a neuron moves the kernel by p p^T / width, with p scaled by the readout's gain. Then
D M D = q D with q = p.M p, and D alpha_c = f_c p with f_c = p.alpha_c, so a neuron costs O(rows).
Only covariances are sampled: the products of means are exact, and are added by the caller.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.bayes.first_order.contractions import across_outputs, sandwich, second_moment
from widthwise.bayes.first_order.neurons import CHUNK
from widthwise.bayes.first_order.sampler import TILE, Chunk, LayerSampler, Learned, Rows, Tile
from widthwise.core.linalg import overlap
from widthwise.prior.response import LayerResponse


class Training(NamedTuple):
    """The layer on the training rows: alpha, (outputs, rows), and the exact means of f_c p, of
    f_c f_d and of q. `gain` scales the activations."""

    gain: float
    alpha: Any
    mean_moved: Any
    mean_fits: Any
    mean_trace: float


class LastNeuronTerms(NamedTuple):
    """For each neuron, the weight of its D in Sig alpha, and its f."""

    weights: Array
    fits: Array


class LastSampler(LayerSampler):
    """The sampler of the layer that the readout stands on."""

    _variance_neurons = CHUNK
    _mean_needs_training_rows = False

    def _prepare(self, layer: LayerResponse) -> None:
        setting, self._mean = self._setting, layer.mean_phi.copy()
        alpha, outputs = setting.alpha.T, setting.alpha.shape[1]
        moved = alpha @ layer.mean_phi
        self._training = Training(
            float(np.sqrt(layer.chi[0, 0])),
            setting.padded(alpha, outputs, setting.size),
            setting.padded(moved, outputs, setting.size),
            setting.padded(moved @ alpha.T, outputs, outputs),
            float(np.vdot(setting.precision, layer.mean_phi)),
        )
        self.mean_cost = self._cost(CHUNK, 0.1, 130)
        self.variance_cost = self._cost(CHUNK, 0.1, 60 + TILE)

    def _learn(self, training: Training, chunk: Chunk) -> Learned:
        return _learn(training, chunk.p, chunk.probes, chunk.draw.weights)

    def _sides(self, test: Rows, side: int) -> tuple[Any, Any]:
        """The exact means of f_c p at the test rows, and of (r.p)^2."""
        padded, alpha = self._setting.padded, self._setting.alpha
        cross = 0 * test.r if test.cross is None else test.cross.mean_phi
        own = 0 * test.r[0] if test.own is None else test.own.mean_phi
        mean = sandwich(self._mean, cross, own, test.r)
        return padded(alpha.T @ cross, alpha.shape[1], side), padded(mean, *(side,) * mean.ndim)

    def _mean_at(self, training: Training, chunk: Chunk, tile: Tile) -> Array:
        return _mean_at(training.gain, tile.cross, chunk.record, self._activations(chunk, tile))

    def _variances_at(self, training: Training, chunk: Chunk, tiles: list[Tile]) -> list[Array]:
        return [
            _variance_at(training, tile, chunk, self._activations(chunk, tile)) for tile in tiles
        ]


@jax.jit
def _learn(layer: Training, p: Array, probes: Array, importance: Array) -> Learned:
    outputs = len(layer.alpha)
    fits = layer.gain * (p @ layer.alpha.T)
    fit = jnp.sum(fits**2, axis=1) - jnp.trace(layer.mean_fits)
    # Each half of the probes estimates q without bias, so their product does the same for q^2.
    halves = ((layer.gain * (p @ probes.T)) ** 2).reshape(len(p), 2, -1).mean(axis=2).T
    traces = halves - layer.mean_trace
    ts, trace = fit - outputs * traces, traces.mean(axis=0)
    evidence = ts[0] * ts[1] / 8 + outputs * traces[0] * traces[1] / 4 - fit * trace / 2
    weights = ts.mean(axis=0) / 2 - trace - _offset(layer)
    record = LastNeuronTerms(importance * weights, fits)
    mean_change = _mean_at(layer.gain, layer.mean_moved, record, p)
    influence = jnp.abs(weights) * jnp.sqrt(jnp.sum(fits**2, axis=1) * halves.mean(axis=0))
    return Learned(mean_change, importance @ evidence, record, influence)


@jax.jit
def _mean_at(gain: float, mean_moved: Array, record: LastNeuronTerms, p: Array) -> Array:
    """Sig alpha at the rows of `p`, as (outputs, rows)."""
    return gain * ((record.weights * record.fits.T) @ p) - record.weights.sum() * mean_moved


@jax.jit
def _variance_at(layer: Training, tile: Tile, chunk: Chunk, p2: Array) -> Array:
    """r.(Sig + U) r at test rows, and between them if the tile's `own` is a matrix."""
    mean, record, importance = tile.own, chunk.record, chunk.draw.weights
    joint, fits = mean.ndim == 2, record.fits
    left = layer.gain * (tile.present * p2 + chunk.p @ tile.r)
    weights = record.weights + importance * _offset(layer)

    def summed(weights: Any) -> Array:
        return overlap(weights[:, None] * left, left, joint) - weights.sum() * mean

    return (
        across_outputs(summed(weights), jnp.eye(len(layer.alpha)))
        + second_moment(importance, fits[:, :, None] * left[:, None], joint)
        - across_outputs(mean, (importance * fits.T) @ fits)
        - across_outputs(summed(importance), layer.mean_fits)
    )


def _offset(layer: Training) -> Array:
    """D less its mean averages to zero, so a constant in its weight is free. This one is best."""
    return jnp.trace(layer.mean_fits) / len(layer.alpha)
