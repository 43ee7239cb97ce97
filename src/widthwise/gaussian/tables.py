"""Tables of averages for NumPy code, computed in tiles so that no new size compiles again."""

from collections.abc import Iterable

import jax
import numpy as np

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to
from widthwise.core.errors import OutOfRange
from widthwise.gaussian.averages import averages
from widthwise.gaussian.pair import Order, Pair
from widthwise.networks.activations import Activation

_TILE = 128
_compiled_averages = jax.jit(averages, static_argnums=(0, 1))


@in_float64
def pair_averages(
    phi: Activation, orders: Iterable[Order], var_a: Floats, cov: Floats, var_b: Floats
) -> dict[Order, Floats]:
    """[ij] for each order (i, j) with i + j even.

    A matrix `cov` pairs every row of `var_a` with every row of `var_b`; a vector, row with row.
    """
    orders = tuple(sorted(set(orders)))
    tables = np.empty((len(orders), *cov.shape))
    for rows in blocks(len(var_a), _TILE):
        for columns in blocks(len(var_b), _TILE) if cov.ndim == 2 else [rows]:
            a, b = pad_to(var_a[rows], _TILE), pad_to(var_b[columns], _TILE)
            where = (rows, columns)[: cov.ndim]
            tile = pad_to(cov[where], *(_TILE,) * cov.ndim)
            pair = Pair(a[:, None], tile, b[None]) if cov.ndim == 2 else Pair(a, tile, b)
            used = tuple(map(slice, cov[where].shape))
            for table, part in zip(tables, _compiled_averages(phi, orders, pair), strict=True):
                table[where] = np.asarray(part)[used]
    if not np.isfinite(tables).all():
        raise OutOfRange(
            "The activation's derivatives cannot be averaged accurately at preactivation variances "
            f"up to {max(var_a.max(), var_b.max()):.3g}: use a smoother one, or smaller inputs."
        )
    return dict(zip(orders, tables, strict=True))
