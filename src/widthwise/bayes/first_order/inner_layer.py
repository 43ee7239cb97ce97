"""What one chunk of neurons, in a hidden layer before the last, adds to the first-order sums.

A neuron with activations p moves the output's kernel by D / width; here D is less its exact mean.
M is the precision, alpha = M y, and t = sum_c alpha_c.D alpha_c - outputs tr(M D). The sums are

    Sig = E[t D / 2 - D M D]        U_cd = E[D alpha_c (D alpha_d)^T]

D is never formed. With a probe v ~ Normal(0, M) and e = D v, D M D is the mean of
e e^T + k (tr(M D) - v.e) D for any k; if D has rank one, k = 1 cancels the probe's noise.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.bayes.first_order.contractions import across_outputs, sandwich, second_moment
from widthwise.bayes.first_order.neurons import CHUNK, PROBES
from widthwise.bayes.first_order.sampler import TILE, Chunk, LayerSampler, Learned, Rows, Tile
from widthwise.core.arrays import Floats, blocks
from widthwise.core.linalg import overlap
from widthwise.prior.response import LayerResponse


class Block(NamedTuple):
    """D_ab = cross p_a p_b + left p_a^2 + right p_b^2 - mean, between two sets of rows."""

    cross: Any
    left: Any
    right: Any
    mean: Any

    def applied(self, vectors: Array, p: Array, p2: Array) -> Array:
        """v^T D, where the neurons' second axis broadcasts against that of the `vectors`."""
        scaled = p * vectors
        own = p2**2 * (vectors @ self.right) - vectors @ self.mean
        return p2 * (scaled @ self.cross) + (p * scaled) @ self.left + own

    def probed(self, probes: Array, p: Array, p2: Array) -> Array:
        """e = v^T D, where the neurons take the probes in turn."""
        grouped, grouped2 = (part.reshape(-1, PROBES, part.shape[1]) for part in (p, p2))
        return self.applied(probes, grouped, grouped2).reshape(p2.shape)

    def summed(self, weights: Array, p: Array, p2: Array) -> Array:
        """The weighted sum of D over the neurons: a matrix, or the diagonal if this is one."""
        joint = self.mean.ndim == 2
        squares = weights @ p**2
        own = self.left * (squares[:, None] if joint else squares) + self.right * (weights @ p2**2)
        return (
            self.cross * overlap(weights[:, None] * p, p2, joint) + own - weights.sum() * self.mean
        )


class Training(NamedTuple):
    """A layer on the training rows. sum_c alpha_c.D alpha_c is p.`fit_form` p - `mean_fit`, and
    tr(M D) is p.`trace_form` p - `mean_trace`. `mean_square` is tr(M B M B) for the mean B that
    was taken from D, `alpha` is (outputs, rows), and `control` is k."""

    block: Block
    alpha: Any
    fit_form: Any
    trace_form: Any
    mean_fit: float
    mean_trace: float
    mean_square: float
    control: float = 1.0


class InnerNeuronTerms(NamedTuple):
    """For each neuron, the weight of its D in Sig, and its e.alpha times its importance weight."""

    weights: Array
    overlaps: Array


class InnerSampler(LayerSampler):
    """The sampler of a layer that later layers stand on."""

    _variance_neurons = CHUNK // 4
    _mean_needs_training_rows = True

    def _prepare(self, layer: LayerResponse) -> None:
        setting, size = self._setting, self._setting.size
        alpha, precision, outputs = setting.alpha, setting.precision, setting.alpha.shape[1]

        def form(matrix: Floats) -> Floats:
            """tr(matrix D) as a quadratic form in p, folded into the upper triangle."""
            cross = layer.chi * matrix
            own = np.diag(cross) + 2 * np.sum(layer.alpha * matrix, axis=1)
            return setting.padded(2 * np.triu(cross, 1) + np.diag(own), size, size)

        weighted_mean = precision @ layer.mean_phi
        self._training = Training(
            self._block(layer, size, size),
            setting.padded(alpha.T, outputs, size),
            form(alpha @ alpha.T),
            form(precision),
            float(np.vdot(alpha, layer.mean_phi @ alpha)),
            float(np.trace(weighted_mean)),
            float(np.vdot(weighted_mean, weighted_mean.T)),
        )
        self.mean_cost = self._cost(CHUNK, 4.8, 300)
        self.variance_cost = self._cost(
            self._variance_neurons, 4.5 + 2 * outputs, TILE * (8 + 3 * outputs)
        )

    def _adapt(self, pilot: Chunk, learned: Learned) -> None:
        super()._adapt(pilot, learned)
        control = np.clip(np.nan_to_num(np.asarray(learned.control)), 0, 1)
        self._training = self._training._replace(control=float(control))

    def _block(self, layer: LayerResponse | None, *shape: int) -> Block:
        if layer is None:
            return Block(*np.zeros((4, *shape), self._setting.probe_root.dtype))
        parts = (layer.chi, layer.alpha, layer.alpha2, layer.mean_phi)
        return Block(*(self._setting.padded(part, *shape) for part in parts))

    def _learn(self, training: Training, chunk: Chunk) -> Learned:
        return _learn(training, chunk.p, chunk.probes, chunk.draw.weights)

    def _sides(self, test: Rows, side: int) -> tuple[Block, Block]:
        own = self._block(test.own, *(side,) * (1 + test.joint))
        return self._block(test.cross, self._setting.size, side), own

    def _mean_at(self, training: Training, chunk: Chunk, tile: Tile) -> Array:
        return _mean_at(tile.cross, training.alpha, chunk, self._activations(chunk, tile))

    def _variances_at(self, training: Training, chunk: Chunk, tiles: list[Tile]) -> list[Array]:
        on_training = _fluctuations(training, chunk.record, chunk.p, chunk.probes)
        return [
            _variance_at(tile, training.alpha, chunk, on_training, self._activations(chunk, tile))
            for tile in tiles
        ]


def _quadratic(upper: Array, p: Array) -> Array:
    """p.upper p for each neuron, skipping most of the zeros below the diagonal."""
    parts = [
        jnp.sum(p[:, : band.stop] @ upper[: band.stop, band] * p[:, band], axis=1)
        for band in blocks(len(upper), max(len(upper) // 4, 64))
    ]
    return sum(parts[1:], parts[0])


@jax.jit
def _learn(layer: Training, p: Array, probes: Array, importance: Array) -> Learned:
    """The evidence gains E[t^2 / 8 + outputs tr(M D M D) / 4 - sum_c alpha_c.D M D alpha_c / 2]."""
    outputs, k = len(layer.alpha), layer.control
    raw_fit, raw_trace = (_quadratic(form, p) for form in (layer.fit_form, layer.trace_form))
    trace = raw_trace - layer.mean_trace
    t = raw_fit - layer.mean_fit - outputs * trace
    e = layer.block.probed(probes, p, p)
    own_probe = jnp.sum(e.reshape(-1, *probes.shape) * probes, axis=2).ravel()
    gap = k * (trace - own_probe)
    overlaps = e @ layer.alpha.T
    # D averages to zero, so a constant in its weight is free: this one leaves the least noise.
    offset = k * (layer.mean_fit / outputs - layer.mean_trace)
    weights = t / 2 - gap - offset
    record = InnerNeuronTerms(importance * weights, importance[:, None] * overlaps)
    mean_change = layer.alpha @ layer.block.summed(record.weights, p, p) - record.overlaps.T @ e
    square = (jnp.sum((e @ probes.T) ** 2, axis=1) - own_probe**2) / (PROBES - 1) + raw_trace * gap
    moved = jnp.sum(overlaps**2, axis=1) + raw_fit * gap
    evidence = importance @ (t**2 / 8 + outputs * square / 4 - moved / 2)
    influence = jnp.abs(weights) * jnp.sqrt(jnp.abs(raw_fit * raw_trace))
    # With the mean left in D, tr(M D M D) / tr(M D)^2 is one over its effective rank.
    control = (importance @ square + layer.mean_square) / (importance @ raw_trace**2)
    return Learned(mean_change, evidence, record, influence, control)


@jax.jit
def _mean_at(cross: Block, alpha: Array, chunk: Chunk, p2: Array) -> Array:
    """Sig alpha at test rows, as (outputs, rows)."""
    p, record = chunk.p, chunk.record
    e = cross.probed(chunk.probes, p, p2)
    return alpha @ cross.summed(record.weights, p, p2) - record.overlaps.T @ e


@jax.jit
def _fluctuations(
    layer: Training, record: InnerNeuronTerms, p: Array, probes: Array
) -> tuple[Array, ...]:
    """On the training rows: the weighted sum of D, and each neuron's e and D alpha."""
    block = layer.block
    moved = block.applied(layer.alpha, p[:, None], p[:, None])
    return block.summed(record.weights, p, p), block.probed(probes, p, p), moved


@jax.jit
def _variance_at(
    tile: Tile, alpha: Array, chunk: Chunk, on_training: tuple[Array, ...], p2: Array
) -> Array:
    """r.(Sig + U) r at test rows, and between them if `own` is a matrix."""
    r, cross, own = tile.r, tile.cross, tile.own
    p, importance = chunk.p, chunk.draw.weights
    weights = chunk.record.weights  # these were made for the whole chunk
    summed, e, moved = on_training
    joint = own.mean.ndim == 2
    e = e @ r + cross.probed(chunk.probes, p, p2)
    moved = moved @ r + cross.applied(alpha, p[:, None], p2[:, None])
    shared = sandwich(summed, cross.summed(weights, p, p2), own.summed(weights, p2, p2), r)
    shared = shared * CHUNK / len(p) - overlap(importance[:, None] * e, e, joint)
    return across_outputs(shared, jnp.eye(len(alpha))) + second_moment(importance, moved, joint)
