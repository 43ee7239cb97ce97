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

from widthwise.gaussian.averages import averages, takes_series
from widthwise.gaussian.pair import Pair, inverse_root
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
from widthwise.prior.offsets import Images, Offset, State
from widthwise.prior.steps import Step


class Rule(NamedTuple):
    """`apply(step, state, a, b, offset)` or `apply(step, images, a, b)`, with the rows' notes.

    `note(step, images)` reads a row's kernel with itself.
    """

    apply: Callable[..., Any]
    note: Callable[[Step, Images], Any] | None = None


def _dense(step: Step, state: State, *_: Any) -> State:
    """K <- Cb + Cw K and T <- rb + rw K + Cw T."""
    layer, (nngp, ntk) = step.layer, state
    if ntk is not None:
        ntk = layer.bias_rate + layer.weight_rate * nngp + layer.weight_variance * ntk
    return State(layer.bias_variance + layer.weight_variance * nngp, ntk)


def _convolution(step: Step, state: State, a: None, b: None, offset: Offset) -> State:
    """Both kernels' means over the taps, and then the weights."""
    return _dense(step, offsets.tap_means(state, step.windows, offset))


def _activation(step: Step, state: State, a: Any, b: Any, offset: Offset) -> State:
    """K <- <phi phi> and T <- <phi' phi'> T, over Gaussians of covariances (v_a, K, v_b)."""
    phi, own = step.layer.phi, a is b and offset is None

    def averaged(parts: tuple[State, Any, Any]) -> State:
        # `averages` knows rows that meet themselves by their single axis.
        after = _averaged(phi, *(jax.tree.map(jnp.ravel, parts) if own else parts))
        return jax.tree.map(lambda kernel: kernel.reshape(parts[0].nngp.shape), after)

    parts = state, offsets.shifted(a, step.grid, offset), b
    # One position at a time keeps a series in cache, and its worst entry from slowing the rest.
    return jax.lax.map(averaged, parts) if step.grid and takes_series(phi) else averaged(parts)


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
    inverse = inverse_root(variance)
    return variance * inverse, inverse


def _layer_norm(step: Step, state: State, a: Array, b: Array, offset: Offset) -> State:
    """Both kernels over sqrt((v_a + epsilon) (v_b + epsilon))."""
    return scaled(state, offsets.shifted(a, step.grid, offset) * b)


def _norms(step: Step, own: Images) -> Array:
    variance = own.at(None).nngp
    if step.layer.over == "all":
        variance = jnp.broadcast_to(_over_positions(variance), variance.shape)
    return inverse_root(variance + step.layer.epsilon)


def _pool(step: Step, images: Images, a: None, b: None) -> Images:
    """K <- A K A^T and T alike, where A takes the mean of each window."""
    sums = offsets.window_sums(images, step.windows, step.before, step.after)
    taps = math.prod(window.size for window in step.windows)
    return sums.then(lambda state: scaled(state, 1 / taps**2))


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
    return attended.then(functools.partial(_dense, step))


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
    return jax.tree.map(jnp.add, main, side)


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


def _over_positions(image: Array) -> Array:
    return image.reshape(-1, *image.shape[-2:]).mean(axis=0)
