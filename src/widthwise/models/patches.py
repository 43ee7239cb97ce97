"""Convolutions as products with patches.

That shows their weights to the layer-by-layer NTK. In float64 it also avoids XLA's own
convolution, which is very slow on a CPU.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def taps(
    padded: Array, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> list[Array]:
    """What each tap of the windows reads of (rows, *positions, channels), in row-major order."""
    axes = []
    for length, count, step, gap in zip(padded.shape[1:-1], size, stride, dilation, strict=True):
        reach = length - gap * (count - 1)
        axes.append([(gap * tap, gap * tap + reach, step) for tap in range(count)])
    rows, channels = (0, len(padded), 1), (0, padded.shape[-1], 1)
    return [
        jax.lax.slice(padded, *zip(rows, *tap, channels, strict=True))
        for tap in itertools.product(*axes)
    ]


def convolved(
    image: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    **_: Any,
) -> Array:
    """`lax.conv_general_dilated`, from the settings of its equation."""
    (rows, channels, *grid), (fan_out, fan_in, *window), result_axes = dimension_numbers
    image = jnp.transpose(image, (rows, *grid, channels))
    kernel = jnp.transpose(kernel, (*window, fan_in, fan_out))
    margins = [(*pair, gap - 1) for pair, gap in zip(padding, lhs_dilation, strict=True)]
    padded = jax.lax.pad(image, jnp.zeros((), image.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    read = taps(padded, kernel.shape[:-2], window_strides, rhs_dilation)
    if (groups := feature_group_count) == 1:
        result = jnp.concatenate(read, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
    else:
        patches = jnp.stack(read).reshape(len(read), *read[0].shape[:-1], groups, -1)
        weights = kernel.reshape(len(read), kernel.shape[-2], groups, -1)
        result = jnp.einsum("t...gi,tigo->...go", patches, weights)
        result = result.reshape(*result.shape[:-2], -1)
    rows, channels, *grid = result_axes
    return jnp.moveaxis(result, range(result.ndim), (rows, *grid, channels))
