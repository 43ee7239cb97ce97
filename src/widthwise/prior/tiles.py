"""The recursion on square tiles: each stays in cache through all layers, and all share one program."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, bucket, in_float64, pad_to
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import Network
from widthwise.prior import recursion
from widthwise.prior.recursion import Layers, State


class Block(NamedTuple):
    """A run of rows, padded to the tile's side, with all that a tile needs to know of them."""

    rows: slice
    x: Array
    fingerprint: Array
    diagonals: State


def tile_side() -> int:
    """Rows on a tile's side: a CPU wants it in cache, an accelerator wants many entries."""
    return int(os.environ.get("TILE", 128)) if jax.default_backend() == "cpu" else 1024


def split(net: Network, x: Floats) -> Iterator[Block]:
    """The blocks of `x`, with their diagonals."""
    side, features = tile_side(), x.shape[1]
    probe = np.random.default_rng(0).standard_normal(features)
    for rows in blocks(len(x), side):
        part = pad_to(x[rows], side)
        # Unlike BLAS, einsum sums every row in the same order, so equal rows get equal numbers.
        overlap = np.einsum("ij,ij->i", part, part) / features
        fingerprint = np.einsum("ij,j->i", part, probe)
        diagonals = _diagonals(net.phi, Layers.of(net), overlap, bucket(net.depth + 1))
        yield Block(rows, jax.device_put(part), jax.device_put(fingerprint), diagonals)


def fill(
    net: Network,
    row_blocks: list[Block],
    column_blocks: list[Block],
    stops: list[int],
    out: Floats,
    scale: float,
) -> None:
    """Write `scale` times the kernels after each number of layers in `stops` into `out`.

    `out` is (stops, 1 or 2 kernels, rows, columns). If the two lists of blocks are the same
    object, one triangle is computed and mirrored.
    """
    layers, symmetric = Layers.of(net), row_blocks is column_blocks

    @in_float64
    def fill_tile(tile: tuple[Block, Block]) -> None:
        a, b = tile
        state = _first(layers, _overlap(a.x, b.x), a[2:], b[2:], with_ntk=out.shape[1] == 2)
        for start, stop, kernels in zip([0, *stops], stops, out, strict=False):
            state, finished = _advance(net.phi, layers, state, a[2:], b[2:], start, stop, scale)
            for kernel, values in zip(kernels, finished, strict=False):
                target = kernel[a.rows, b.rows]
                values = np.asarray(values)[: target.shape[0], : target.shape[1]]
                if symmetric and a is b:
                    values = np.maximum(values, values.T)
                elif symmetric:
                    kernel[b.rows, a.rows] = values.T
                target[...] = values

    tiles = [
        (a, b)
        for index, a in enumerate(row_blocks)
        for b in column_blocks[index if symmetric else 0 :]
    ]
    fill_tile(tiles[0])  # compile once, not once a thread
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        list(pool.map(fill_tile, tiles[1:]))
    finally:
        pool.shutdown(cancel_futures=True)


_diagonals = jax.jit(recursion.diagonals, static_argnums=(0, 3))
_Side = tuple[Array, State]


@jax.jit
def _overlap(x_a: Array, x_b: Array) -> Array:
    return x_a @ x_b.T / x_a.shape[1]


def _equal(a: _Side, b: _Side) -> Array:
    return (a[0][:, None] == b[0]) & (a[1].nngp[0, :, None] == b[1].nngp[0])


@functools.partial(jax.jit, static_argnames="with_ntk")
def _first(layers: Layers, overlap: Array, a: _Side, b: _Side, with_ntk: bool) -> State:
    return recursion.first_layer(layers, jnp.where(_equal(a, b), 0.0, overlap), with_ntk)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance(
    phi: Activation,
    layers: Layers,
    state: State,
    a: _Side,
    b: _Side,
    start: int,
    stop: int,
    scale: float,
) -> tuple[State, State]:
    state = recursion.propagate(phi, layers, state, a[1], b[1], start, stop)
    finished = recursion.copy_diagonal(state, _equal(a, b), a[1], b[1], stop)
    return state, jax.tree.map(lambda kernel: scale * kernel, finished)
