"""The recursion on square tiles, which stay in cache through all layers and share one program."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, bucket, in_float64, pad_to
from widthwise.core.executors import run_tasks
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP
from widthwise.prior import recursion
from widthwise.prior.recursion import Layers, State

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class Side(NamedTuple):
    """What a tile needs to know of its rows. Equal rows, and no others, share a fingerprint."""

    fingerprint: Array
    diagonals: State


class Block(NamedTuple):
    """A run of rows, padded with zeros to the tile's side."""

    rows: slice
    x: Array
    side: Side


def tile_side(rows: int) -> int:
    """One side for a handful of rows and one for the rest: each costs a compilation."""
    if rows <= 48:
        return 48
    # A CPU wants a tile in cache, and transposes a power of two slowly.
    return 336 if jax.default_backend() == "cpu" else 1024


def split(net: MLP, x: Floats, size: int) -> list[Block]:
    """The blocks of `size` rows of `x`, with their diagonals."""
    features = x.shape[1]
    probe = np.random.default_rng(0).standard_normal(features)

    def prepare(rows: slice) -> Block:
        part = x[rows] if rows.stop - rows.start == size else pad_to(x[rows], size)
        # Unlike BLAS, einsum sums every row in the same order, so equal rows get equal numbers.
        overlap = np.einsum("ij,ij->i", part, part) / features
        fingerprint = np.einsum("ij,j->i", part, probe)
        side = _side(net.phi, Layers.of(net), overlap, fingerprint, bucket(net.depth + 1))
        return Block(rows, jax.device_put(part), side)

    return _on_all_cores(prepare, blocks(len(x), size))


def fill(
    net: MLP,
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

    def fill_tile(tile: tuple[Block, Block]) -> None:
        a, b = tile
        state = _first_layer(layers, a.x, b.x, a.side, b.side, with_ntk=out.shape[1] == 2)
        for start, stop, kernels in zip([0, *stops], stops, out, strict=False):
            state, finished = _advance(net.phi, layers, state, a.side, b.side, start, stop, scale)
            for kernel, values in zip(kernels, finished, strict=False):
                target = kernel[a.rows, b.rows]
                values = np.asarray(values)[: target.shape[0], : target.shape[1]]
                if symmetric and a is b:
                    values = np.maximum(values, values.T)  # they differ in rounding
                elif symmetric:
                    kernel[b.rows, a.rows] = values.T
                target[...] = values

    tiles = [
        (a, b)
        for index, a in enumerate(row_blocks)
        for b in column_blocks[index if symmetric else 0 :]
    ]
    _on_all_cores(fill_tile, tiles)


def _on_all_cores(work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
    work = in_float64(work)
    return [work(jobs[0])] if len(jobs) == 1 else list(run_tasks(work, jobs, None, "Kernel"))


@functools.partial(jax.jit, static_argnums=(0, 4))
def _side(phi: Activation, layers: Layers, overlap: Array, fingerprint: Array, slots: int) -> Side:
    return Side(fingerprint, recursion.diagonals(phi, layers, overlap, slots))


def _equal(a: Side, b: Side) -> Array:
    same_length = a.diagonals.nngp[0, :, None] == b.diagonals.nngp[0]
    return same_length & (a.fingerprint[:, None] == b.fingerprint)


# A program of its own, so that a new number of features compiles only this much.
@functools.partial(jax.jit, static_argnames="with_ntk")
def _first_layer(layers: Layers, x_a: Array, x_b: Array, a: Side, b: Side, with_ntk: bool) -> State:
    return recursion.first_layer(layers, recursion.overlaps(x_a, x_b, _equal(a, b)), with_ntk)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance(
    phi: Activation,
    layers: Layers,
    state: State,
    a: Side,
    b: Side,
    start: int,
    stop: int,
    scale: float,
) -> tuple[State, State]:
    """The state to go on from, and the finished kernels at `stop`."""
    state = recursion.propagate(phi, layers, state, a.diagonals, b.diagonals, start, stop)
    return state, recursion.finish(state, _equal(a, b), a.diagonals, b.diagonals, stop, scale)
