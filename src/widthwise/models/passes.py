"""The forward pass of each layer, on values of the shape (rows, *positions, channels)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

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
            return weigh(_over_windows(layer, h, functools.partial(jnp.concatenate, axis=-1)))
        case layers.AvgPool():
            return _over_windows(layer, h, lambda taps: sum(taps[1:], taps[0]) / len(taps))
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


def _over_windows(layer: layers.Windowed, h: Array, join: Callable[[list], Array]) -> Array:
    """Join what the taps of each window read, axis by axis, so that the first axis is slowest."""
    for axis, window in reversed(list(enumerate(layer.windows(h.shape[1:-1]), start=1))):
        h = join(_taps(h, axis, window))
    return h


def _taps(h: Array, axis: int, window: Window) -> list[Array]:
    margins = [(window.low, max(window.high, 0)) if i == axis else (0, 0) for i in range(h.ndim)]
    padded = jnp.pad(h, margins, "wrap" if window.circular else "constant")
    reach = (window.outputs - 1) * window.stride + 1
    return [
        jax.lax.slice_in_dim(padded, tap, tap + reach, window.stride, axis)
        for tap in range(window.size)
    ]
