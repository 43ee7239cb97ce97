"""A kernel's root on the training rows, and its extension to test rows.

A Gaussian field is white noise times a root. At a test row it is its regression on the training
rows plus fresh noise, so the draws on the training rows serve any test rows.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from widthwise.core.arrays import Floats, pad_to
from widthwise.core.linalg import KernelSolver, overlap, principal_root


class KernelRoot(NamedTuple):
    """kernel = matrix^T matrix. `loadings` turns a kernel with other rows into their columns."""

    matrix: Floats
    loadings: Callable[[Floats], Floats]

    @classmethod
    def cholesky(cls, kernel: Floats) -> Self:
        """The cheapest root."""
        whiten = KernelSolver(kernel).whiten
        return cls(whiten(kernel), whiten)

    @classmethod
    def orthogonal(cls, root: Floats, rotation: Floats | None = None) -> Self:
        """From a root with orthogonal rows, such as the principal one; times any `rotation`."""
        dual = root / np.sum(root**2, axis=1, keepdims=True)
        if rotation is not None:
            root, dual = rotation @ root, rotation @ dual
        return cls(root, functools.partial(np.matmul, dual))


def fresh_root(loadings: Floats, own: Floats) -> Floats:
    """A root of what test rows' `loadings` leave of their `own` kernel: square, longest row first.

    If `own` has only their variances, they share one coordinate, so that no row depends on another.
    """
    left = own - overlap(loadings, loadings, own.ndim == 2)
    if own.ndim == 1:
        return np.sqrt(np.maximum(left, 0.0))[None]
    return pad_to(principal_root(left).T, len(own))
