"""Roots of a layer's kernel, kernel = root^T root, through which its neurons are drawn."""

import numpy as np

from widthwise.bayes.first_order.neurons import LEADING
from widthwise.core.arrays import Floats, pad_to
from widthwise.core.linalg import principal_root
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import Activation
from widthwise.prior.response import LayerResponse

_FOLLOWED_OUTPUTS = 4


def aligned_root(phi: Activation, layer: LayerResponse, alpha: Floats) -> tuple[Floats, Floats]:
    """A root whose leading coordinates matter most, and its dual, with root dual^T = I.

    The first are those along which a neuron's overlap with alpha grows, since the correction is
    cubic in that overlap. The principal components follow.
    """
    root = principal_root(layer.nngp).T
    variance = layer.variance
    slope_squared = pair_averages(phi, [(0, 0), (1, 1)], variance, 0 * variance, variance)[1, 1]
    gains = np.sqrt(np.abs(slope_squared * np.diag(layer.chi)))
    growing = root @ (gains[:, None] * alpha[:, :_FOLLOWED_OUTPUTS])
    rotation = np.linalg.qr(np.hstack([growing, np.eye(len(root), LEADING)]), "complete").Q.T
    return rotation @ root, rotation @ (root / np.sum(root**2, axis=1, keepdims=True))


def smooth_root(kernel: Floats) -> Floats:
    """A root that, unlike eigenvectors, changes smoothly with the kernel."""
    jitter = 1e-12 * np.trace(kernel) or 1e-300
    return np.linalg.cholesky(kernel + jitter * np.eye(len(kernel))).T


def extended_root(dual: Floats, cross: Floats, own: Floats, length: int) -> Floats:
    """A root's columns for test rows, given their kernel with the training rows and their `own`.

    What the training rows leave open takes coordinates past `length`: one for all test rows if
    `own` is only their variances, so that no row depends on another, or else one for each.
    """
    known = dual @ cross
    if own.ndim == 1:
        rest = np.sqrt(np.maximum(own - np.sum(known**2, axis=0), 0.0))[None]
    else:
        rest = pad_to(principal_root(own - known.T @ known).T, len(own))
    return np.vstack([pad_to(known, length), rest])
