"""The model of a `Network`.

Consecutive layers that agree share one stack of weights, so that a deep network compiles as fast
as a shallow one.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats
from widthwise.models import passes
from widthwise.models.model import Model
from widthwise.models.passes import Affine
from widthwise.models.tangent import Factors, Tangent
from widthwise.models.trees import through
from widthwise.networks.layers import Dense, Residual, Weighted
from widthwise.networks.network import Network, channels_last, require_finite, require_outputs
from widthwise.networks.wiring import Wiring, with_outputs


class Stack(NamedTuple):
    """Layers of one shape: weights (layers, fan_in, fan_out) and biases (layers, 1, fan_out)."""

    weight: Any
    bias: Any


Rule = Callable[[Affine, Any, Array], tuple[Array, Any]]
"""From a map, its entry of a stack and its input over sqrt(fan_in): its output, and a record."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Run:
    """Layers that end in weights, so many times in a row."""

    block: Wiring
    count: int = field(metadata={"static": True})


def with_weights(affine: Affine, layer: Stack, h: Array) -> tuple[Array, Array]:
    """The usual `Rule`."""
    flat = h.reshape(-1, h.shape[-1])
    return (flat @ layer.weight + layer.bias).reshape(*h.shape[:-1], -1), h


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LayeredModel(Model):
    """Its parameters are one `Stack` for each of `stacks`, which carry their own variances."""

    runs: tuple[_Run, ...]
    output_scale: Any
    channels_first: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, net: Network, shape: tuple[int, ...], outputs: int) -> "LayeredModel":
        """The real network for rows of this shape."""
        require_finite(net)
        require_outputs(net, outputs)
        *hidden, readout = _blocks(with_outputs(net.wiring(shape), outputs))
        groups = (list(group) for _, group in itertools.groupby(hidden, _contents))
        runs = [_Run(group[0], len(group)) for group in groups]
        return cls((*runs, _Run(readout, 1)), net.output_scale, net.channels_first)

    @property
    def stacks(self) -> list[tuple[int, Affine]]:
        """How many layers each stack has, and their map. The last is the readout."""
        return [(run.count, each) for run in self.runs for each in passes.affines(run.block)]

    @property
    def readout(self) -> Affine:
        return passes.affines(self.runs[-1].block)[0]

    @property
    def narrowest(self) -> int:
        """The least hidden width."""
        return min(each.fan_out for _, each in self.stacks[:-1])

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(count * (each.fan_in + 1) * each.fan_out for count, each in self.stacks)

    @property
    def products(self) -> int:
        """The multiplications of one row's forward pass."""
        return sum(count * math.prod(each[:3]) for count, each in self.stacks)

    @property
    def values(self) -> int:
        """How many numbers one row's forward pass keeps for the way back."""
        patches = (each.fan_in * (each.positions > 1) for _, each in self.stacks)
        pairs = zip(self.stacks, patches, strict=True)
        return sum(count * each.positions * (each.fan_out + more) for (count, each), more in pairs)

    @property
    def shared(self) -> int:
        """The weights of the largest map that acts at many positions; 0 if none does."""
        return max((each.positions > 1) * each.fan_in * each.fan_out for _, each in self.stacks)

    @property
    def starts_dense(self) -> bool:
        """Whether the rows are vectors that only the first stack reads."""
        first = self.runs[0].block[0]
        return isinstance(first.layer, Dense) and not first.grid and self.runs[0].count == 1

    def with_outputs(self, outputs: int) -> "LayeredModel":
        readout = _Run(with_outputs(self.runs[-1].block, outputs), 1)
        return LayeredModel((*self.runs[:-1], readout), self.output_scale, self.channels_first)

    def standard_draw(self, rng: np.random.Generator) -> list[Stack]:
        """Weights and biases of variance 1, in float32."""

        def draw(count: int, rows: int, each: Affine) -> np.ndarray:
            shape = count, rows, each.fan_out
            if each.uniform:
                return math.sqrt(12) * (rng.random(shape, np.float32) - 0.5)
            return rng.standard_normal(shape, np.float32)

        return [
            Stack(draw(count, each.fan_in, each), draw(count, 1, each))
            for count, each in self.stacks
        ]

    def from_standard(self, standard: list[Stack]) -> list[Stack]:
        """The parameters that these ones of variance 1 stand for."""
        return [
            Stack(each.weight_variance**0.5 * weight, each.bias_variance**0.5 * bias)
            for (_, each), (weight, bias) in zip(self.stacks, standard, strict=True)
        ]

    def rated(self, gradient: list[Stack], power: float = 1.0) -> list[Stack]:
        def factor(rate: Any) -> Any:
            return rate if power == 1 else (rate > 0) * (rate + (rate == 0)) ** power

        return [
            Stack(factor(each.weight_rate) * weight, factor(each.bias_rate) * bias)
            for (_, each), (weight, bias) in zip(self.stacks, gradient, strict=True)
        ]

    def hidden(self, stacks: list, x: Array, rule: Rule = with_weights) -> tuple[Array, list]:
        """What the readout reads, over sqrt(fan_in), and the record of each stack before it.

        By default a record is the stack's inputs. With another `rule`, the `stacks` may be any
        pytrees with an axis of layers.
        """
        h, records, remaining = channels_last(x, self.channels_first), [], iter(stacks)
        for run in self.runs[:-1]:
            layers = list(itertools.islice(remaining, len(passes.affines(run.block))))
            h, kept = through(functools.partial(_through_block, run.block, rule), h, layers)
            records += kept
        h, _ = _through_block(self.runs[-1].block[:-1], rule, h, [])
        return h / math.sqrt(self.readout.fan_in), records

    def forward(self, stacks: list, x: Array, rule: Rule = with_weights) -> tuple[Array, list]:
        """The outputs, and the record of every stack."""
        h, records = self.hidden(stacks, x, rule)
        z, record = through(lambda h, layer: rule(self.readout, layer, h), h, stacks[-1])
        return self.output_scale * z, [*records, record]

    def apply(self, parameters: list[Stack], x: Array) -> Array:
        return self.forward(parameters, x)[0]

    def tangent(self, parameters: list[Stack], x: Array, seeds: Array | None = None) -> Tangent:
        def outputs(biases: list[Array]) -> tuple[Array, list[Array]]:
            return self.forward([*map(Stack, (s.weight for s in parameters), biases)], x)

        # With a bias of its own for each row and position, the slope in it is the slope in z.
        maps = [each for _, each in self.stacks]
        biases = [
            jnp.repeat(stack.bias, len(x) * each.positions, axis=1)
            for stack, each in zip(parameters, maps, strict=True)
        ]
        output, pull_back, inputs = jax.vjp(outputs, biases, has_aux=True)
        seeds = jnp.eye(output.shape[1], dtype=output.dtype) if seeds is None else seeds
        (slopes,) = jax.vmap(pull_back, out_axes=1)(seeds[:, None].repeat(len(x), axis=1))
        return [
            Factors(
                h.reshape(len(h), len(x), each.positions, -1),
                slope.reshape(len(h), -1, len(x), each.positions, each.fan_out).swapaxes(1, 2),
                each.weight_rate,
                each.bias_rate,
            )
            for h, slope, each in zip(inputs, slopes, maps, strict=True)
        ]


def in_own_span(model: LayeredModel, x: Floats) -> tuple[Floats, Floats | None]:
    """`x` in an orthonormal basis of its rows, and that basis; or `x` and None, if nothing is won.

    The first layer learns only within that span.
    """
    if not model.starts_dense or x.shape[1] <= len(x):
        return x, None
    basis, _ = np.linalg.qr(x.T)
    return x @ basis, basis


def with_bias(affine: Affine, h: Array) -> Array:
    """The features that a map's standard normal weights and bias multiply, a position a row."""
    flat = h.reshape(-1, h.shape[-1])
    bias = jnp.full((len(flat), 1), affine.bias_variance**0.5, h.dtype)
    return jnp.concatenate([affine.weight_variance**0.5 * flat, bias], axis=1)


def gram_root(features: Array) -> Array:
    """A matrix with the Gram matrix of `features`, and no more columns than rows.

    Times standard normal weights it has the same distribution, since those have no direction.
    """
    rows, columns = features.shape
    return features if columns <= rows else jnp.linalg.qr(features.T, mode="r").T


def _through_block(block: Wiring, rule: Rule, h: Array, layers: list) -> tuple[Array, list]:
    waiting, records = zip(passes.affines(block), layers, strict=True), []

    def weigh(h: Array) -> Array:
        affine, layer = next(waiting)
        z, record = rule(affine, layer, h / math.sqrt(affine.fan_in))
        records.append(record)
        return z

    return passes.forward(block, h, weigh), records


def _blocks(wiring: Wiring) -> Iterator[Wiring]:
    """Cut after every layer that holds weights."""
    ends = [i + 1 for i, each in enumerate(wiring) if isinstance(each.layer, Weighted | Residual)]
    return (wiring[start:end] for start, end in itertools.pairwise([0, *ends]))


def _contents(block: Wiring) -> tuple:
    leaves, structure = jax.tree.flatten(block)
    return structure, [np.asarray(leaf).tobytes() for leaf in leaves]
