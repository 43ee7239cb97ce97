"""What each layer does to the NNGP kernel K and the NTK T of two rows a and b.

Cw and Cb are a layer's variances, and rw and rb its rates. A rule takes one image if it never mixes
offsets, and otherwise all the `Images`. What it needs to know of a row by itself, such as its
variances v, is the layer's *note* on that row, which is taken once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.gaussian.averages import averages
from widthwise.gaussian.pair import Pair
from widthwise.networks.activations import LINEAR, Activation, LeakyReLU
from widthwise.networks.layers import (
    Activate,
    Aggregate,
    Attention,
    AvgPool,
    Conv,
    Dense,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
)
from widthwise.prior import offsets
from widthwise.prior.offsets import Images, Offset, State, fence
from widthwise.prior.steps import Step


class Rule(NamedTuple):
    """`apply(step, state, a, b, offset)` or `apply(step, images, a, b)`, with the rows' notes.

    `note(step, images)` reads a row's kernel with itself.
    """

    apply: Callable[..., Any]
    note: Callable[[Step, Images], Any] | None = None


def _weights(layer: Any, state: State, over_taps: Callable[[State], State] = fence) -> State:
    """K <- Cb + Cw K and T <- rb + rw K + Cw T, with the mean `over_taps` in between."""
    if state.ntk is not None:
        state = State(
            state.nngp, layer.weight_rate * state.nngp + layer.weight_variance * state.ntk
        )
    nngp, ntk = over_taps(state)
    nngp = layer.bias_variance + layer.weight_variance * nngp
    return State(nngp, None if ntk is None else layer.bias_rate + ntk)


def _dense(step: Step, state: State, a: None, b: None, offset: Offset) -> State:
    return _weights(step.layer, state, lambda state: state)


def _convolution(step: Step, state: State, a: None, b: None, offset: Offset) -> State:
    def mean(state: State) -> State:
        return scaled(offsets.tap_sums(state, step.windows, offset), 1 / _taps(step))

    return _weights(step.layer, state, mean)


def _activation(step: Step, state: State, a: Any, b: Any, offset: Offset) -> State:
    """K <- <phi phi> and T <- <phi' phi'> T, over Gaussians of covariances (v_a, K, v_b)."""
    if a is b and offset is None:  # rows with themselves, which `averages` knows by their one axis
        flat = _averaged(step.layer.phi, *jax.tree.map(jnp.ravel, (state, a, b)))
        return jax.tree.map(lambda part: part.reshape(state.nngp.shape), flat)
    return _averaged(step.layer.phi, state, offsets.shifted(a, offset), b)


@functools.partial(jax.jit, static_argnums=0, inline=True)  # traced once for like layers
def _averaged(phi: Activation, state: State, a: Any, b: Any) -> State:
    orders = ((0, 0),) if state.ntk is None else ((0, 0), (1, 1))
    if _scales(phi):
        (root_a, inverse_a), (root_b, inverse_b), one = a, b, jnp.ones((), state.nngp.dtype)
        value, *slope = averages(phi, orders, Pair(one, state.nngp * (inverse_a * inverse_b), one))
        value *= root_a * root_b
    else:
        value, *slope = averages(phi, orders, Pair(a, state.nngp, b))
    return State(value, None if state.ntk is None else slope[0] * state.ntk)


def _variances(step: Step, own: Images) -> Any:
    """A corner scales with its input, so the roots are taken here and not for every pair."""
    variance = jnp.maximum(own.at(None).nngp, 0.0) if step.grid else own.at(None).nngp
    if not _scales(step.layer.phi):
        return variance
    inverse = _inverse_root(variance)
    return variance * inverse, inverse


def _layer_norm(step: Step, state: State, a: Array, b: Array, offset: Offset) -> State:
    """Both kernels over sqrt((v_a + epsilon) (v_b + epsilon))."""
    return scaled(state, offsets.shifted(a, offset) * b)


def _norms(step: Step, own: Images) -> Array:
    variance = own.at(None).nngp
    if step.layer.over == "all":
        variance = jnp.broadcast_to(_over_positions(variance), variance.shape)
    return _inverse_root(variance + step.layer.epsilon)


def _pool(step: Step, images: Images, a: None, b: None) -> Images:
    """K <- A K A^T and T alike, where A takes the mean of each window."""
    sums = offsets.window_sums(images, step.windows, step.before, step.after)
    return sums.then(lambda state: scaled(state, 1 / _taps(step) ** 2))


def _mean(step: Step, images: Images, a: None, b: None) -> Images:
    """The mean of all entries for `GlobalAvgPool`, and of the diagonal for `Flatten`."""
    total = offsets.gathered(
        images, step.before, (), lambda total, image, _: total + _over_positions(image)
    )
    mean = scaled(total, 1 / offsets.count(step.before))
    return Images(lambda _: mean, images.blank)


def _aggregate(step: Step, images: Images, a: None, b: None) -> Images:
    """K <- A K A^T and T alike, where A is the graph's matrix."""
    matrix = step.layer.matrix[..., None, None]
    state = _between(matrix, offsets.as_matrices(images, step.grid), matrix)
    return offsets.from_matrices(state, step.grid, images.blank)


def _attention(step: Step, images: Images, a: Array, b: Array) -> Images:
    """K <- G_a K G_b^T and T <- G_a (T + K) G_b^T, and then the weights."""
    nngp, ntk = offsets.as_matrices(images, step.grid)
    state = _between(a, State(nngp, None if ntk is None else ntk + nngp), b)
    attended = offsets.from_matrices(state, step.grid, images.blank)
    return attended.then(lambda state: _weights(step.layer, state, lambda state: state))


def _attention_weights(step: Step, own: Images) -> Array:
    """G: the softmax of a row's scores, which at infinite width are its kernel with itself."""
    return jax.nn.softmax(step.layer.score_scale * offsets.as_matrices(own, step.grid).nngp, axis=1)


RULES: dict[type, Rule] = {
    Dense: Rule(_dense),
    Conv: Rule(_convolution),
    Activate: Rule(_activation, _variances),
    LayerNorm: Rule(_layer_norm, _norms),
    AvgPool: Rule(_pool),
    GlobalAvgPool: Rule(_mean),
    Flatten: Rule(_mean),
    Aggregate: Rule(_aggregate),
    Attention: Rule(_attention, _attention_weights),
}


def takes_notes(layer: Any) -> bool:
    """Whether its rule needs to know something of each row."""
    return type(layer) in RULES and RULES[type(layer)].note is not None


def joined(step: Step, main: State, side: State) -> State:
    """A `Residual` is the sum over its branches, in which a multiple r counts as r^2."""
    if not isinstance(step.layer.shortcut, tuple):
        side = scaled(side, step.layer.shortcut**2)
    total = jax.tree.map(jnp.add, main, side)
    return fence(total) if step.grid else total


def scaled(state: State, factor: Any) -> State:
    """Both kernels times `factor`."""
    return jax.tree.map(lambda kernel: factor * kernel, state)


def _between(left: Array, state: State, right: Array) -> State:
    def product(kernel: Array) -> Array:
        kernel = jnp.einsum("iqab,qpab->ipab", left, kernel)
        return jnp.einsum("ipab,jpab->ijab", kernel, right)

    return jax.tree.map(product, state)


def _scales(phi: Activation) -> bool:
    return isinstance(phi, LeakyReLU) and phi != LINEAR


def _taps(step: Step) -> int:
    return math.prod(window.size for window in step.windows)


def _over_positions(image: Array) -> Array:
    return image.reshape(-1, *image.shape[-2:]).mean(axis=0)


def _inverse_root(value: Array) -> Array:
    """1 / sqrt(value), and 0 for a blank patch, where its gradient is 0 too."""
    blank = value <= 0
    return jnp.where(blank, 0.0, 1 / jnp.sqrt(jnp.where(blank, 1.0, value)))
