"""Mirrored pairs of networks, which differ in the sign of the readout.

Both are draws from the prior, and most of what their random start leaves in the trained output
cancels between them.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.accuracy import PROBES
from widthwise.core.arrays import Floats, in_float64, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.core.tiles import in_tiles
from widthwise.core.work import nominal_seconds
from widthwise.models.layered import LayeredModel, Stack
from widthwise.models.trees import as_float64, entry, over_batch
from widthwise.simulate.trainers.trainer import Trained, Trainer

_BATCH_SIZES = (16, 4, 1)
_BATCH_WORK = 0.2
_BATCH_PARAMETERS = 1e6


class PairOutputs(NamedTuple):
    """What pairs give at some rows, as (stops, pairs, rows, outputs) or broadcasting to that.

    Attributes:
        plus, minus: The two trained networks.
        initial: The first network before training.
        twin: f0(x) - gain f0(training rows): what a frozen kernel would leave of that.
        twin_variance: Its variance given the hidden layers, in which it is exactly Gaussian.
    """

    plus: Floats
    minus: Floats
    initial: Floats
    twin: Floats
    twin_variance: Floats

    @classmethod
    def joined(cls, parts: list["PairOutputs"]) -> "PairOutputs":
        return cls(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Pairs:
    """All that a worker needs. A pair's weights depend on the seed and its number alone."""

    trainer: Trainer
    seed: int
    batch_size: int

    @classmethod
    def of(cls, trainer: Trainer, seed: int) -> "Pairs":
        """In batches that are worth a call, and small beside any budget."""
        fitting = min(_BATCH_WORK / trainer.work, _BATCH_PARAMETERS / trainer.model.size) / 2
        return cls(trainer, seed, next(size for size in _BATCH_SIZES if size <= max(fitting, 1)))

    def finer(self) -> "Pairs | None":
        """The same networks, trained in finer steps; None if the steps are exact."""
        if (integrator := self.trainer.integrator.finer()) is None:
            return None
        return dataclasses.replace(self, trainer=self.trainer.using(integrator))

    def initial(self, numbers: range) -> list[Stack]:
        """A whole batch of weights from the first of `numbers` on, with an axis of networks."""
        model, networks = self.trainer.model, []
        for pair in range(numbers.start, numbers.start + self.batch_size):
            rng = np.random.default_rng([self.seed, pair])
            *hidden, readout = weights = model.from_standard(model.standard_draw(rng))
            networks += [weights, [*hidden, Stack(-readout.weight, -readout.bias)]]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *networks)

    def train(self, budget: float, numbers: range) -> Trained:
        """Its work includes drawing the networks, and reading them at the probes."""
        trained = self.trainer.train(self.initial(numbers), 2 * len(numbers), budget)
        model, rows = (
            self.trainer.model,
            3 * PROBES * len(self.trainer.stops) + self.trainer.sizes.rows,
        )
        numbers_a_pair = 8 * model.size + rows * model.values
        each = nominal_seconds(1.5 * rows * model.products, numbers_a_pair, 5 * len(model.stacks))
        return trained._replace(work=trained.work + len(numbers) * each)

    @in_float64
    def evaluate(
        self, x: Floats, gains: Floats, batch: tuple[range, Trained | None]
    ) -> PairOutputs:
        """A batch at rows `x`, with `gains` (stops, rows, distinct rows) for the twins.

        It is trained first unless its weights were kept.
        """
        numbers, kept = batch
        model, initial = self.trainer.model, self.initial(numbers)
        weights = (kept or self.train(math.inf, numbers)).weights
        stacked = self.trainer.restored(initial, weights), entry(initial, slice(None, None, 2))
        final, first = jax.device_put(stacked)
        inputs = self.trainer.inputs
        known = in_tiles(
            functools.partial(_features, model, first), inputs, axis=1, row_size=model.values
        )
        gains = pad_to(gains.swapaxes(0, 1), len(x), len(gains), len(inputs))
        outputs = functools.partial(_pair_outputs, model, first, final, jax.device_put(known))
        found = in_tiles(outputs, x, gains, axis=2, row_size=model.values)
        return PairOutputs(*(each[:, : len(numbers)] for each in found))


@bounded_jit
def _features(model: LayeredModel, networks: list[Stack], x: Array) -> Array:
    """What each network's readout reads."""
    return over_batch(lambda weights: model.hidden(as_float64(weights), x)[0], networks)


@bounded_jit
def _pair_outputs(
    model: LayeredModel,
    first: list[Stack],
    final: list[Stack],
    known: Array,
    x: Array,
    gains: Array,
) -> PairOutputs:
    def start(network: tuple[list[Stack], Array]) -> tuple[Array, Array, Array]:
        weights, at_training_rows = as_float64(network)
        h, (weight, bias) = model.hidden(weights, x)[0], entry(weights[-1], 0)
        h_left = h - gains.swapaxes(0, 1) @ at_training_rows
        bias_left = 1 - gains.sum(axis=2).T[..., None]
        variance = model.readout.weight_variance * jnp.sum(h_left**2, axis=2, keepdims=True)
        variance += model.readout.bias_variance * bias_left**2
        twin, scale = h_left @ weight + bias_left * bias, model.output_scale
        return scale * (h @ weight + bias)[None], scale * twin, scale**2 * variance

    stops, networks = final[0].weight.shape[:2]
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), final)
    outputs = over_batch(lambda weights: model(as_float64(weights), x), flat)
    outputs = outputs.reshape(stops, networks // 2, 2, *outputs.shape[1:])
    starts = (each.swapaxes(0, 1) for each in over_batch(start, (first, known)))
    return PairOutputs(outputs[:, :, 0], outputs[:, :, 1], *starts)
