"""Test rows in a few fixed sizes, so that predictions compile once and use bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from widthwise.core.arrays import Floats, blocks, pad_to
from widthwise.core.executors import stop_if_abandoned

_SIZES = (16, 64, 256, 1024)
_TILE_NUMBERS = 2e7
# Rows times outputs in one pass over an ensemble or the chains.
CELLS_A_PASS = 1 << 15


def in_tiles(function: Callable[..., Any], *arrays: Floats, axis: int, row_size: float = 1) -> Any:
    """`function` of padded blocks of the arrays' rows; its results have those rows on `axis`.

    `row_size` is how many numbers it needs for each row.
    """
    rows, sizes = (
        len(arrays[0]),
        [size for size in _SIZES if size <= max(_TILE_NUMBERS / row_size, _SIZES[0])],
    )
    size = next((size for size in sizes if 2 * size >= rows), sizes[-1])
    parts = []
    for block in blocks(rows, size):
        stop_if_abandoned()
        parts.append(jax.device_get(function(*(pad_to(array[block], size) for array in arrays))))
    return jax.tree.map(lambda *tiles: np.concatenate(tiles, axis).take(range(rows), axis), *parts)
