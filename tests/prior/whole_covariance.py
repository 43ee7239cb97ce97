"""The kernels of any network, plainly: the whole covariance of all rows and positions, in NumPy."""

import functools
import math

import numpy as np
from scipy.special import softmax

import widthwise as ww
from widthwise import layers as L
from widthwise.networks.activations import Named
from widthwise.networks.layers import Activate


def plain_kernels(net, x):
    """Each kernel is (rows, rows, positions, positions) on the way."""
    flat = x.reshape(len(x), -1, x.shape[-1])
    nngp = np.einsum("apc,bqc->abpq", flat, flat) / x.shape[-1]
    both = through(net.wiring(x.shape[1:]), np.array([nngp, 0 * nngp]))
    return net.output_scale**2 * both[..., 0, 0]


def through(wiring, both):
    for wired in wiring:
        both = step(wired.layer, wired.grid, both)
    return both


def step(layer, grid, both):
    variance = np.einsum("aapp->ap", both[0])
    match layer:
        case L.Dense():
            return weights(layer, both)
        case L.Conv():
            return weights(layer, np.mean([tap @ both @ tap.T for tap in taps(layer, grid)], 0))
        case L.AvgPool():
            mean = np.mean(taps(layer, grid), 0)
            return mean @ both @ mean.T
        case L.Aggregate():
            return layer.matrix @ both @ layer.matrix.T
        case L.GlobalAvgPool():
            return both.mean(axis=(-2, -1), keepdims=True)
        case L.Flatten():
            return np.einsum("...pp", both)[..., None, None] / math.prod(grid)
        case L.LayerNorm():
            if layer.over == "all":
                variance = np.ones_like(variance) * variance.mean(axis=1, keepdims=True)
            return both / np.sqrt(outer(variance + layer.epsilon))
        case L.Attention():
            scores = softmax(layer.score_scale * np.einsum("aapq->apq", both[0]), axis=-1)
            values = np.array([both[0], both[0] + both[1]])
            return weights(layer, scores[:, None] @ values @ scores.transpose(0, 2, 1))
        case L.Residual():
            side = layer.shortcut
            side = through(side, both) if isinstance(side, tuple) else side**2 * both
            return through(layer.layers, both) + side
        case Activate():
            value, slope = averaged(layer.phi, both[0], variance)
            return np.array([value, slope * both[1]])


def weights(layer, both):
    nngp, ntk = both
    new_ntk = layer.bias_rate + layer.weight_rate * nngp + layer.weight_variance * ntk
    return np.array([layer.bias_variance + layer.weight_variance * nngp, new_ntk])


def taps(layer, grid):
    """For each tap, the 0/1 matrix that picks what it reads."""
    per_axis = [
        [1.0 * (read[:, None] == np.arange(window.length)) for read in window.sources().T]
        for window in layer.windows(grid)
    ]
    return functools.reduce(lambda a, b: [np.kron(i, j) for i in a for j in b], per_axis)


def outer(values):
    return values[:, None, :, None] * values[None, :, None, :]


def averaged(phi, cov, variance):
    if phi == Named("erf"):
        spread = outer(1 + 2 * variance)
        value = 2 / np.pi * np.arcsin(2 * cov / np.sqrt(spread))
        return value, 4 / np.pi / np.sqrt(spread - 4 * cov**2)
    assert isinstance(phi, ww.LeakyReLU)
    lengths = np.sqrt(outer(variance))
    cosine = cov / np.where(lengths > 0, lengths, 1)
    angle = np.arccos(np.where(np.abs(cosine) > 1 - 1e-14, np.sign(cosine), cosine))
    slope = phi.slope + (1 - phi.slope) ** 2 * (np.pi - angle) / (2 * np.pi)
    return slope * cov + (1 - phi.slope) ** 2 * lengths * np.sin(angle) / (2 * np.pi), slope
