"""The weights of one real network, its forward pass and its tangent kernel.

A layer is z = h @ weight + bias, where h is the input or phi of the previous z, over
sqrt(fan_in). The weights carry their own variances. Consecutive layers of one shape are stacked,
so that a deep network compiles as fast as a shallow one.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP, as_mlp

_LONGEST_UNROLLED = 3


class Stack(NamedTuple):
    """Layers of one shape: weights (layers, fan_in, fan_out) and biases (layers, 1, fan_out)."""

    weight: Any
    bias: Any


Layers = list[Stack]


class Scales(NamedTuple):
    """The numbers of a network that compiled code takes as arguments."""

    weight_variance: Any
    bias_variance: Any
    weight_rate: Any
    bias_rate: Any
    residual: Any
    output_scale: Any


def scales_of(net: MLP) -> Scales:
    return Scales(*(getattr(net, name) for name in Scales._fields))


def finite_widths(net: Any) -> tuple[int, ...]:
    """The widths of `net`, once it is known to be a network that can be built."""
    if (widths := as_mlp(net).widths) is None:
        raise InvalidInput("Real networks have a finite width: give the network one.")
    return widths


def hidden_shapes(widths: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """(layers, fan_in, fan_out) of each stack between the first layer and the readout."""
    runs = itertools.groupby(itertools.pairwise(widths))
    return [(len(list(run)), *shape) for shape, run in runs]


def stack_shapes(net: MLP, features: int, outputs: int) -> list[tuple[int, int, int]]:
    """(layers, fan_in, fan_out) of every stack."""
    widths = finite_widths(net)
    return [(1, features, widths[0]), *hidden_shapes(widths), (1, widths[-1], outputs)]


def parameter_count(net: MLP, features: int, outputs: int) -> int:
    shapes = stack_shapes(net, features, outputs)
    return sum(layers * (fan_in + 1) * fan_out for layers, fan_in, fan_out in shapes)


def standard_layers(net: MLP, features: int, outputs: int, rng: np.random.Generator) -> Layers:
    """Standard normal weights and biases, in float32."""
    return [
        Stack(
            rng.standard_normal((layers, fan_in, fan_out), np.float32),
            rng.standard_normal((layers, 1, fan_out), np.float32),
        )
        for layers, fan_in, fan_out in stack_shapes(net, features, outputs)
    ]


def scaled(layers: Layers, weight_variance: float, bias_variance: float) -> Layers:
    """`layers` times the standard deviations."""
    weight_std, bias_std = math.sqrt(weight_variance), math.sqrt(bias_variance)
    return [Stack(weight_std * weight, bias_std * bias) for weight, bias in layers]


def initial_layers(net: MLP, features: int, outputs: int, rng: np.random.Generator) -> Layers:
    layers = standard_layers(net, features, outputs, rng)
    return scaled(layers, net.weight_variance, net.bias_variance)


def through(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, stack: Any) -> tuple[Any, Any]:
    """`lax.scan` over the layers of a stack; a short one is unrolled, and may change the shape."""
    layers = len(jax.tree.leaves(stack)[0])
    if layers > _LONGEST_UNROLLED:
        return jax.lax.scan(step, carry, stack)
    records = []
    for index in range(layers):
        carry, record = step(carry, jax.tree.map(lambda leaf, index=index: leaf[index], stack))
        records.append(record)
    return carry, jax.tree.map(lambda *leaves: jnp.stack(leaves), *records)


def over_batch(function: Callable[[Any], Any], batch: Any, together: bool = False) -> Any:
    """Map over the leading axis: at once on an accelerator, by default in turn on a CPU."""
    if jax.default_backend() == "cpu" and not together:
        return jax.lax.map(function, batch)
    return jax.vmap(function)(batch)


def layer_input(phi: Activation, z: Array) -> Array:
    return phi(z) / math.sqrt(z.shape[-1])


def narrowed(features: Array) -> Array:
    """A matrix with the Gram matrix of `features`, and no more columns than rows.

    Times standard normal weights it has the same distribution, since those have no direction.
    """
    rows, columns = features.shape
    return features if columns <= rows else jnp.linalg.qr(features.T, mode="r").T


def with_bias(scales: Scales, h: Array) -> Array:
    """The features that a layer's standard normal weights and bias multiply."""
    bias = jnp.full((len(h), 1), jnp.sqrt(scales.bias_variance), h.dtype)
    return jnp.concatenate([jnp.sqrt(scales.weight_variance) * h, bias], axis=1)


def with_residual(new: Array, old: Array, residual: Array | float) -> Array:
    """Only networks of equal widths have residual connections."""
    return new + residual * old if new.shape == old.shape else new


def forward(phi: Activation, scales: Scales, layers: Layers, x: Array) -> tuple[Array, list[Array]]:
    """The outputs, and each stack's inputs h. `x` is already divided by sqrt(features)."""

    def hidden(z: Array, layer: Stack) -> tuple[Array, Array]:
        h = layer_input(phi, z)
        return with_residual(h @ layer.weight + layer.bias, z, scales.residual), h

    first, *middle, readout = layers
    z, inputs = x @ first.weight[0] + first.bias[0], [x[None]]
    for stack in middle:
        z, stack_inputs = through(hidden, z, stack)
        inputs.append(stack_inputs)
    h = layer_input(phi, z)
    return scales.output_scale * (h @ readout.weight[0] + readout.bias[0]), [*inputs, h[None]]


class Tangent(NamedTuple):
    """The Jacobian J of the outputs in the parameters, as the two factors of each layer's part.

    Attributes:
        inputs: For each stack, h as (layers, rows, fan_in).
        slopes: For each stack, d output / d z as (layers, outputs, rows, fan_out).
    """

    inputs: list[Array]
    slopes: list[Array]


def tangent(phi: Activation, scales: Scales, layers: Layers, x: Array, weights: Array) -> Tangent:
    """The Jacobian of the outputs at `x`, each row times its entry of `weights`."""

    def outputs(biases: list[Array]) -> tuple[Array, list[Array]]:
        shifted = [Stack(stack.weight, bias) for stack, bias in zip(layers, biases, strict=True)]
        return forward(phi, scales, shifted, x)

    # With a bias of its own for each row, the slope in the bias is the slope in z.
    biases = [jnp.repeat(stack.bias, len(x), axis=1) for stack in layers]
    output, pull_back, inputs = jax.vjp(outputs, biases, has_aux=True)
    seeds = jnp.eye(output.shape[1], dtype=output.dtype)[:, None, :] * weights[:, None]
    (slopes,) = jax.vmap(pull_back, out_axes=1)(seeds)
    return Tangent(inputs, slopes)


def tangent_kernel(scales: Scales, left: Tangent, right: Tangent) -> Array:
    """J_left rates J_right^T, whose indices are (output, row) pairs with the output slowest."""

    def add_layer(total: Array, layer: tuple[Array, ...]) -> tuple[Array, None]:
        h, slope, other_h, other_slope = layer
        gram = scales.weight_rate * h @ other_h.T + scales.bias_rate
        return total + gram[None, :, None, :] * jnp.tensordot(slope, other_slope, (2, 2)), None

    shape = left.slopes[0].shape[1:3] + right.slopes[0].shape[1:3]
    total = jnp.zeros(shape, left.slopes[0].dtype)
    for stack in zip(*left, *right, strict=True):
        total, _ = through(add_layer, total, stack)
    return total.reshape(shape[0] * shape[1], -1)


def pull(scales: Scales, jacobian: Tangent, force: Array) -> Layers:
    """rates J^T force: how the parameters move when `force`, indexed as the kernel is, acts."""
    moves = []
    for h, slope in zip(*jacobian, strict=True):
        on_z = jnp.sum(slope * force.reshape(*slope.shape[1:3], 1), axis=1)
        weight = jnp.einsum("lri,lro->lio", h, scales.weight_rate * on_z)
        moves.append(Stack(weight, scales.bias_rate * on_z.sum(axis=1, keepdims=True)))
    return moves


def moved(layers: Layers, move: Layers, share: Any = 1.0) -> Layers:
    return jax.tree.map(lambda start, change: start + share * change, layers, move)


def length(layers: Layers) -> Array:
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(layers)))
