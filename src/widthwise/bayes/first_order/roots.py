"""Roots of a layer's kernel, kernel = root^T root, through which its neurons are drawn."""

import numpy as np

from widthwise.bayes.first_order.neurons import LEADING
from widthwise.core.arrays import Floats
from widthwise.core.linalg import principal_root
from widthwise.core.roots import KernelRoot
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import Activation
from widthwise.prior.response import LayerResponse

_FOLLOWED_OUTPUTS = 4


def aligned_root(phi: Activation, layer: LayerResponse, alpha: Floats) -> KernelRoot:
    """A root whose leading coordinates matter most.

    The first are those along which a neuron's overlap with alpha grows, since the correction is
    cubic in that overlap. The principal components follow.
    """
    root = principal_root(layer.nngp).T
    variance = layer.variance
    slope_squared = pair_averages(phi, [(0, 0), (1, 1)], variance, 0 * variance, variance)[1, 1]
    gains = np.sqrt(np.abs(slope_squared * np.diag(layer.chi)))
    growing = root @ (gains[:, None] * alpha[:, :_FOLLOWED_OUTPUTS])
    rotation = np.linalg.qr(np.hstack([growing, np.eye(len(root), LEADING)]), "complete").Q.T
    return KernelRoot.orthogonal(root, rotation)


def smooth_root(kernel: Floats) -> Floats:
    """A root that, unlike eigenvectors, changes smoothly with the kernel."""
    jitter = 1e-12 * np.trace(kernel) or 1e-300
    return np.linalg.cholesky(kernel + jitter * np.eye(len(kernel))).T
