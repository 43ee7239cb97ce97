"""Contractions with the residual r of a test row, for NumPy and JAX arrays alike.

Each gives variances, as (rows, outputs), or if `joint` covariances, as (rows, outputs) twice over.
"""

from typing import Any

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.linalg import overlap


def leave_one_out_units(precision: Floats, noise: float) -> Floats:
    """What to divide row a of M by, to measure changes in that row's noise-free deviations.

    Left out, the row has r = M e_a / M_aa and the noise-free variance 1 / M_aa - noise.
    """
    diagonal = np.diag(precision)
    return np.sqrt(np.maximum(diagonal * (1 - noise * diagonal), 0.0))


def sandwich(train: Any, cross: Any, own: Any, r: Any) -> Any:
    """r.S r, for S in blocks over (training, test) rows, and r given on the training rows.

    r is 1 at its own test row. If `own` is a matrix the result is too, else it is the diagonal.
    """
    half = overlap(r, train @ r / 2 + cross, own.ndim == 2)
    return own + half + half.T


def across_outputs(shared: Any, coupling: Any) -> Any:
    """A covariance, or variances, of rows times a covariance of outputs."""
    if shared.ndim == 1:
        return shared[:, None] * coupling.diagonal()
    return shared[:, None, :, None] * coupling[:, None, :]


def second_moment(weights: Any, values: Any, joint: bool) -> Any:
    """The weighted sum of squares, or of products, of `values` shaped (samples, outputs, rows)."""
    samples, outputs, rows = values.shape
    flat = values.reshape(samples, -1)
    products = overlap(weights[:, None] * flat, flat, joint)
    if joint:
        return products.reshape(outputs, rows, outputs, rows).transpose(1, 0, 3, 2)
    return products.reshape(outputs, rows).T
