"""One real network's NTK, layer by layer.

A weight that multiplies one vector a row has the gradient input x slope, so its part of the NTK is
the product of two Gram matrices, and no gradient is formed. A weight that is shared between
positions has the sum of such products over pairs of positions, or else its gradient is formed.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from widthwise.models.trees import through

# Pairs of positions also take memory and a further pass, so they must win clearly.
_POSITIONS_PENALTY = 2


class Factors(NamedTuple):
    """The Jacobian in the weights and biases of a stack of layers z = h @ weight + bias.

    Attributes:
        inputs: h, as (layers, rows, positions, fan_in).
        slopes: d output / d z, as (layers, rows, outputs, positions, fan_out).
    """

    inputs: Array
    slopes: Array
    weight_rate: Any
    bias_rate: Any

    @classmethod
    def whole(cls, gradients: Array) -> "Factors":
        """Gradients (layers, rows, outputs, parameters), as the slopes of biases."""
        inputs = jnp.zeros((*gradients.shape[:2], 1, 0), gradients.dtype)
        return cls(inputs, gradients[..., None, :], 0.0, 1.0)


Tangent = list[Factors]


def pair_products(factors: Factors, trace: bool) -> int:
    """The multiplications for the kernel of two rows, from these very factors."""
    (layers, _, outputs, positions, fan_out), fan_in = factors.slopes.shape, factors.inputs.shape[3]
    return layers * positions**2 * (fan_in + fan_out * outputs ** (1 if trace else 2))


def condensed(tangent: Tangent, trace: bool = False) -> Tangent:
    """The same Jacobian, with gradients in place of factors wherever their kernel is cheaper."""
    found = []
    for factors in tangent:
        (layers, _, outputs, positions, fan_out), h = factors.slopes.shape, factors.inputs
        by_gradients = layers * h.shape[3] * fan_out * outputs ** (1 if trace else 2)
        if positions == 1 or _POSITIONS_PENALTY * pair_products(factors, trace) < by_gradients:
            found.append(factors)
            continue
        # Left to `einsum`, the far larger h would be the one that is transposed.
        gradients = factors.slopes.mT.reshape(*h.shape[:2], -1, positions) @ h
        weights = Factors.whole(gradients.reshape(*h.shape[:2], outputs, -1))
        found.append(weights._replace(bias_rate=factors.weight_rate))
        if not (isinstance(factors.bias_rate, float) and factors.bias_rate == 0):
            found.append(Factors.whole(factors.slopes.sum(3))._replace(bias_rate=factors.bias_rate))
    return found


def tangent_kernel(left: Tangent, right: Tangent) -> Array:
    """J_left rates J_right^T, as (rows, outputs, rows, outputs)."""
    shape = left[0].slopes.shape[1:3] + right[0].slopes.shape[1:3]
    total = jnp.zeros(shape, left[0].slopes.dtype)
    for a, b in zip(condensed(left), condensed(right), strict=True):

        def add_layer(total: Array, layer: tuple, rates: tuple = a[2:]) -> tuple[Array, None]:
            return total + layer_kernel(False, *layer, *rates), None

        total, _ = through(add_layer, total, (*a[:2], *b[:2]))
    return total


def layer_kernel(
    trace: bool,
    h: Array,
    slope: Array,
    other_h: Array,
    other_slope: Array,
    weight_rate: Any,
    bias_rate: Any,
) -> Array:
    """One layer's part of the `tangent_kernel`, from NumPy's arrays or from JAX's.

    With `trace` it is the sum of the outputs' own blocks, as (rows, 1, rows, 1).
    """
    tensordot = h.__array_namespace__().tensordot
    of_inputs = weight_rate * tensordot(h, other_h, axes=(2, 2)) + bias_rate
    a, b = (each.swapaxes(1, 2) for each in (slope, other_slope))
    if trace:
        a, b = (each.reshape(*each.shape[:2], 1, -1) for each in (a, b))
    return (of_inputs[:, :, None, :, :, None] * tensordot(a, b, axes=(3, 3))).sum(axis=(1, 4))
