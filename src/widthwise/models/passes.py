"""The forward pass of each layer, on values of the shape (rows, *positions, channels)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.models.patches import taps
from widthwise.networks import layers
from widthwise.networks.windows import Window
from widthwise.networks.wiring import Wired, Wiring, listing

Weigh = Callable[[Array], Array]
"""Applies the next affine map, in the order of `affines`."""


class Affine(NamedTuple):
    """A map z = h / sqrt(fan_in) @ weight + bias, at so many positions of each row."""

    fan_in: int
    fan_out: int
    positions: int
    weight_variance: Any
    bias_variance: Any
    weight_rate: Any
    bias_rate: Any
    uniform: bool | None = None


def affines(wiring: Wiring) -> list[Affine]:
    """Every affine map of these layers, in the order in which `forward` uses them."""
    found = []
    for _, wired in listing(wiring):
        if isinstance(layer := wired.layer, layers.Weighted):
            fan_out: Any = layer.fan_out
            sizes = fan_out, math.prod(layer.output_grid(wired.grid))
            if isinstance(layer, layers.Attention):
                found += [Affine(wired.channels, *sizes, 1.0, 0.0, 1.0, 0.0)] * 2
            numbers = (getattr(layer, name) for name in (*layers.WEIGHT_NUMBERS, "uniform"))
            found.append(Affine(int(layer.fan_in(wired.grid, wired.channels)), *sizes, *numbers))
    return found


def forward(wiring: Wiring, h: Array, weigh: Weigh) -> Array:
    """The output of these layers."""
    for wired in wiring:
        h = _forward(wired, h, weigh)
    return h


def _forward(wired: Wired, h: Array, weigh: Weigh) -> Array:
    positions = tuple(range(1, h.ndim - 1))
    match layer := wired.layer:
        case layers.Activate():
            return layer.phi(h)
        case layers.Dense():
            return weigh(h)
        case layers.Conv():
            return weigh(jnp.concatenate(_taps(h, layer.windows(h.shape[1:-1])), axis=-1))
        case layers.AvgPool():
            for axis, each in enumerate(layer.windows(h.shape[1:-1]), start=1):  # it is separable
                first, *others = _taps(h, [each], axis)
                h = sum(others, first) / each.size
            return h
        case layers.GlobalAvgPool():
            return h.mean(positions)
        case layers.Flatten():
            return h.reshape(len(h), -1)
        case layers.LayerNorm():
            axes = (*positions, -1) if layer.over == "all" else -1
            centred = h - h.mean(axes, keepdims=True)
            variance = jnp.mean(centred**2, axes, keepdims=True) + layer.epsilon
            return centred * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
        case layers.Residual():
            branch = forward(layer.layers, h, weigh)
            if isinstance(layer.shortcut, tuple):
                return branch + forward(layer.shortcut, h, weigh)
            return branch + layer.shortcut * h
        case layers.Attention():
            width = layer.fan_out or 0
            queries, values = (
                weigh(h).reshape(len(h), -1, layer.heads, width // layer.heads) for _ in range(2)
            )
            overlaps = jnp.einsum("rphd,rqhd->rhpq", queries, queries) / queries.shape[-1]
            shares = jax.nn.softmax(layer.score_scale * overlaps)
            return weigh(jnp.einsum("rhpq,rqhd->rphd", shares, values).reshape(*h.shape[:-1], -1))
        case layers.Aggregate():
            return jnp.asarray(layer.matrix, h.dtype) @ h
    raise NotImplementedError(f"{type(layer).__name__} has no forward pass.")


def _taps(h: Array, windows: Sequence[Window], axis: int = 1) -> list[Array]:
    """What each tap reads, for windows along the axes from `axis` on."""
    margins, size, stride = [(0, 0)] * h.ndim, [1] * h.ndim, [1] * h.ndim
    for index, each in enumerate(windows, start=axis):
        margins[index] = each.low, max(each.high, 0)
        size[index], stride[index] = each.size, each.stride
    padded = jnp.pad(h, margins, "wrap" if windows[0].circular else "constant")
    return taps(padded, size[1:-1], stride[1:-1], [1] * (h.ndim - 2))
