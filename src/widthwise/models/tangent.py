"""One real network's NTK, layer by layer.

A weight that multiplies one vector a row has the gradient input x slope, so its part of the NTK is
the product of two Gram matrices, and no gradient is formed. A weight that is shared between
positions has the sum of such products.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from widthwise.models.trees import through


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


Tangent = list[Factors]


def tangent_kernel(left: Tangent, right: Tangent) -> Array:
    """J_left rates J_right^T, as (rows, outputs, rows, outputs)."""
    shape = left[0].slopes.shape[1:3] + right[0].slopes.shape[1:3]
    total = jnp.zeros(shape, left[0].slopes.dtype)
    for a, b in zip(left, right, strict=True):

        def add_layer(total: Array, layer: tuple, rates: tuple = a[2:]) -> tuple[Array, None]:
            return total + _layer_kernel(*layer, *rates), None

        total, _ = through(add_layer, total, (*a[:2], *b[:2]))
    return total


def _layer_kernel(
    h: Array, slope: Array, other_h: Array, other_slope: Array, weight_rate: Any, bias_rate: Any
) -> Array:
    of_biases = jnp.tensordot(slope.sum(axis=2), other_slope.sum(axis=2), (2, 2))
    if h.shape[1] == 1:
        return (weight_rate * h[:, 0] @ other_h[:, 0].T + bias_rate)[:, None, :, None] * of_biases
    a, b = (jnp.einsum("rpi,rcpo->rcio", *side) for side in ((h, slope), (other_h, other_slope)))
    return weight_rate * jnp.tensordot(a, b, ((2, 3), (2, 3))) + bias_rate * of_biases
