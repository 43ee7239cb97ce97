"""An MLP's NNGP kernel and its pull-back, from the first layer's kernel, in tiles of one size.

Tuning moves each feature's variance, so the first layer is left to BLAS. Then nothing that is
compiled depends on the table's shape, or on any of the network's numbers.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to
from widthwise.gaussian.averages import averages
from widthwise.gaussian.pair import Pair
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP

TILE = 128
Tiles = dict[tuple[int, int], Pair]


class Side:
    """Rows in tiles, scaled so that their products are the first layer's kernel without biases."""

    def __init__(self, x: Floats, variances: Floats | float) -> None:
        self.rows, self.parts = len(x), blocks(len(x), TILE)
        self.scaled = [pad_to(x[part] * np.sqrt(variances), TILE) for part in self.parts]
        self.own = [np.einsum("af,af->a", each, each) for each in self.scaled]

    def pair(self, a: int, other: "Side", b: int) -> Pair:
        return Pair(self.own[a][:, None], self.scaled[a] @ other.scaled[b].T, other.own[b][None])


@in_float64
def kernel(net: MLP, rows: Side, columns: Side | None = None, pairs: Tiles | None = None) -> Floats:
    """Between two sides, or else the upper triangle of one with itself, which LAPACK reads.

    `pairs` are the first layer's tiles, for a caller that keeps them.
    """
    other, layers = columns or rows, _arguments(net)
    whole = np.zeros((rows.rows, other.rows))
    for a, part in enumerate(rows.parts):
        numbers = range(0 if columns else a, len(other.parts))
        firsts = (pairs[a, b] if pairs else rows.pair(a, other, b) for b in numbers)
        for b, tile in zip(numbers, [_forward(*layers, pair) for pair in firsts], strict=True):
            place = whole[part, other.parts[b]]
            place[:] = np.asarray(tile.cov)[: len(place), : place.shape[1]]
    whole *= net.output_scale**2
    return whole


@in_float64
def diagonal(net: MLP, rows: Side) -> Floats:
    """Each row's kernel with itself."""
    pairs = (Pair(own[:, None], np.zeros((TILE, TILE)), own[None]) for own in rows.own)
    variances = np.hstack([_forward(*_arguments(net), pair).var_b for pair in pairs])
    return net.output_scale**2 * variances[0, : rows.rows]


@in_float64
def pull_back(net: MLP, pair: Pair, cotangent: Floats) -> tuple[Array, Array]:
    """A tile's gradient before `output_scale`: in `cov`, and as one vector in all the rest.

    Those are `var_a`, `var_b`, the weight variance and the bias variance.
    """
    return _backward(*_arguments(net), pair, cotangent)


def _arguments(net: MLP) -> tuple[Activation, Floats, Floats]:
    shortcuts = np.append(np.full(net.depth - 1, net.residual), 0.0)  # none into the readout
    return net.phi, shortcuts, np.array([net.weight_variance, net.bias_variance])


def _layers(phi: Activation, shortcuts: Array, numbers: Array, pair: Pair) -> Pair:
    weight_variance, bias_variance = numbers

    def layer(pair: Pair, shortcut: Array) -> tuple[Pair, None]:
        own = jnp.concatenate([pair.var_a[:, 0], pair.var_b[0]])
        (squares,), (products,) = (averages(phi, ((0, 0),), p) for p in (Pair(own, own, own), pair))
        means = squares[:TILE, None], products, squares[None, TILE:]
        after = (
            weight_variance * mean + bias_variance + shortcut**2 * before
            for mean, before in zip(means, pair, strict=True)
        )
        return Pair(*after), None

    start = Pair(*(each + bias_variance for each in pair))
    return jax.lax.scan(layer, start, shortcuts, unroll=2)[0]


_forward = jax.jit(_layers, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _backward(phi: Activation, shortcuts: Array, numbers: Any, pair: Pair, cotangent: Array) -> Any:
    _, pull = jax.vjp(lambda *moved: _layers(phi, shortcuts, *moved).cov, numbers, pair)
    by_numbers, by = pull(cotangent)
    return by.cov, jnp.concatenate([by.var_a[:, 0], by.var_b[0], by_numbers])
