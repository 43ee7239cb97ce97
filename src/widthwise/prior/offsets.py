"""Kernels over positions, held by offset.

Between rows a and b, a layer's kernel is a matrix K[q, p] over a's position q and b's position p.
Its *image* at the offset d is K[p + d mod n, p] over p, which is as small as the input. Most layers
never mix offsets, so one image goes through many of them while it is in cache, and only the
offsets that the readout depends on are ever computed.

An image is (*grid, rows of a, rows of b), or (*grid, 1, rows) for each row against itself.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.networks.layers import Grid
from widthwise.networks.windows import Window

Offset = Array | None
"""One number for each axis. None is the offset 0, which needs no shifts and no masks."""
Offsets = tuple[tuple[int, ...], ...]
"""Those that are needed along each axis, in ascending order. 0 is always among them."""

_Tree = TypeVar("_Tree")


class State(NamedTuple):
    """The two kernels at one layer; `ntk` is None where only the NNGP is wanted."""

    nngp: Array
    ntk: Array | None


class Images(NamedTuple):
    """A layer's kernels, computed on demand. `blank` is zeros for each pair of rows."""

    at: Callable[[Offset], State]
    blank: State

    def then(self, change: Callable[[State], State]) -> "Images":
        """The images after a change that is the same at every offset."""
        return Images(lambda offset: change(self.at(offset)), self.blank)


@jax.custom_jvp
def fence(tree: _Tree) -> _Tree:
    """`tree`, computed once and stored.

    XLA's CPU backend would recompute it inside every reader, through all the layers, at ten times
    the cost. It ignores a barrier there, but not a loop that never runs.
    """

    def idle_loop(tree: _Tree) -> _Tree:
        never = jax.lax.optimization_barrier(jnp.int32(0))
        return jax.lax.fori_loop(0, never, lambda _, each: jax.tree.map(jnp.negative, each), tree)

    return jax.lax.platform_dependent(tree, cpu=idle_loop, default=jax.lax.optimization_barrier)


fence.defjvp(lambda primals, tangents: (fence(*primals), *tangents))


def shifted(tree: _Tree, offset: Offset) -> _Tree:
    """Row a's values at the positions p + offset."""
    if offset is None:
        return tree
    axes = tuple(range(len(offset)))
    return fence(jax.tree.map(lambda values: jnp.roll(values, -offset, axes), tree))


def rescaled(offset: Offset, grid: Grid, other: Grid) -> Offset:
    """The same offset on the `other` side of a stride."""
    if offset is None or grid == other:
        return offset
    return offset * np.array(other, np.int32) // np.array(grid, np.int32)


def tap_sums(state: State, windows: tuple[Window, ...], offset: Offset) -> State:
    """The sum over the taps t of K[stride j - low + t, stride i - low + t], within one image."""
    masks = [_taps_inside(each, offset, axis, state.nngp) for axis, each in enumerate(windows)]

    def pad(image: Array) -> Array:
        for axis, each in enumerate(windows):
            widths = [(0, 0)] * image.ndim
            widths[axis] = each.low, max(each.high, 0)
            image = jnp.pad(image, widths, "wrap" if each.circular else "constant")
        return image

    def along(image: Array, axis: int = 0) -> Array:
        if axis == len(windows):
            return image
        size, stride, outputs = windows[axis].size, windows[axis].stride, windows[axis].outputs
        ends = [(tap, tap + stride * (outputs - 1) + 1) for tap in range(size)]
        terms = [along(jax.lax.slice_in_dim(image, *end, stride, axis), axis + 1) for end in ends]
        if masks[axis] is not None:
            terms = [mask * term for mask, term in zip(masks[axis], terms, strict=True)]
        return functools.reduce(jnp.add, terms)

    padded, masks = fence((jax.tree.map(pad, state), masks))
    return jax.tree.map(along, padded)


def _taps_inside(window: Window, offset: Offset, axis: int, image: Array) -> Any:
    """For each tap, where it stays on row a's grid. Padding does the same for row b."""
    if offset is None or window.circular or window.size == 1:
        return None
    anchors = (window.stride * np.arange(window.outputs) + offset[axis]) % window.length
    read = anchors[None] + np.arange(window.size)[:, None] - window.low
    inside = ((read >= 0) & (read < window.length)).astype(image.dtype)
    return inside.reshape(window.size, *(-1 if each == axis else 1 for each in range(image.ndim)))


def every_offset(grid: Grid) -> Offsets:
    """All the offsets of a grid."""
    return tuple(tuple(range(length)) for length in grid)


def offsets_read(window: Window, after: tuple[int, ...]) -> tuple[int, ...]:
    """The offsets along one axis that a pool reads, to give those `after` it."""
    apart = np.array(after)
    apart = np.concatenate([apart, apart[apart > 0] - window.outputs])  # a's window may be first
    read = (window.stride * apart[:, None] + np.arange(1 - window.size, window.size)).ravel()
    return tuple(np.unique(read % window.length).tolist())


def count(offsets: Offsets) -> int:
    """How many images they are."""
    return math.prod(map(len, offsets))


def gathered(
    images: Images,
    offsets: Offsets,
    shape: tuple[int, ...],
    add: Callable[[Array, Array, Offset], Array],
) -> State:
    """Zeros of this `shape` for each pair, after `add(total, image, offset)` at every offset."""

    def step(totals: State, offset: Offset) -> tuple[State, None]:
        state = fence(images.at(offset))
        return jax.tree.map(lambda total, image: add(total, image, offset), totals, state), None

    zeros = jax.tree.map(lambda blank: jnp.broadcast_to(blank, shape + blank.shape), images.blank)
    if count(offsets) == 1:
        return step(zeros, None)[0]
    listed = np.array(list(itertools.product(*offsets)), np.int32)
    # A gradient recomputes each image, or it would keep all of them at every layer.
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), zeros, listed)[0]


def stored(images: Images, grid: Grid, offsets: Offsets) -> Images:
    """The same images, computed once for several readers."""

    def add(table: Array, image: Array, offset: Offset) -> Array:
        return table.at[_slot(offset, grid, offsets)].set(image)

    table = gathered(images, offsets, (count(offsets), *grid), add)
    return _from_table(table, grid, offsets, images.blank)


def window_sums(
    images: Images, windows: tuple[Window, ...], before: Offsets, after: Offsets
) -> Images:
    """A K A^T at the offsets `after`, where a row of A is 1 on a window and 0 elsewhere."""
    grid = tuple(each.outputs for each in windows)
    size = count(after) * math.prod(grid)

    def add(table: Array, image: Array, offset: Offset) -> Array:
        slot = position = jnp.int32(0)
        dropped = jnp.bool_(False)
        for axis, (window, kept) in enumerate(zip(windows, after, strict=True)):
            # On the axes (a's reader, b's reader, position), each once for every axis of the grid.
            here = jnp.asarray(_readers(window))
            there = here if offset is None else jnp.roll(here, -offset[axis], 1)
            others = [each for each in range(3 * len(grid)) if each % len(grid) != axis]
            here, there = (jnp.expand_dims(part, others) for part in (here[None], there[:, None]))
            index = _indices(window.outputs, kept)[(there - here) % window.outputs]
            slot, position = slot * len(kept) + index, position * window.outputs + here
            dropped |= (here < 0) | (there < 0) | (index < 0)
        targets = jnp.where(dropped, size, slot * math.prod(grid) + position)
        return table.at[targets].add(jnp.broadcast_to(image, targets.shape + image.shape[-2:]))

    table = gathered(images, before, (size,), add)
    table = jax.tree.map(lambda flat: flat.reshape(-1, *grid, *flat.shape[1:]), table)
    return _from_table(table, grid, after, images.blank)


def as_matrices(images: Images, grid: Grid) -> State:
    """All of K[q, p], with the positions in a line: (q, p, rows of a, rows of b)."""

    def add(matrix: Array, image: Array, offset: Offset) -> Array:
        return matrix.at[_entries(grid, offset)].set(image, unique_indices=True)

    return gathered(images, every_offset(grid), (math.prod(grid),) * 2, add)


def from_matrices(state: State, grid: Grid, blank: State) -> Images:
    """The inverse of `as_matrices`."""

    def at(offset: Offset) -> State:
        return fence(jax.tree.map(lambda matrix: matrix[_entries(grid, offset)], state))

    return Images(at, blank)


def _entries(grid: Grid, offset: Offset) -> tuple[Array, Array]:
    positions = jnp.arange(math.prod(grid), dtype=jnp.int32).reshape(grid)
    return shifted(positions, offset), positions


def _from_table(table: State, grid: Grid, offsets: Offsets, blank: State) -> Images:
    def at(offset: Offset) -> State:
        return jax.tree.map(lambda images: images[_slot(offset, grid, offsets)], table)

    return Images(at, blank)


def _slot(offset: Offset, grid: Grid, offsets: Offsets) -> Any:
    """Where a table of these `offsets` keeps the image at `offset`."""
    slot: Any = 0
    if offset is not None:
        for axis, kept in enumerate(offsets):
            slot = slot * len(kept) + _indices(grid[axis], kept)[offset[axis]]
    return slot


def _indices(length: int, kept: tuple[int, ...]) -> Array:
    """Each offset's index among those that are `kept`, or -1."""
    indices = np.full(length, -1, np.int32)
    indices[list(kept)] = np.arange(len(kept))
    return jnp.asarray(indices)


def _readers(window: Window) -> np.ndarray:
    """(most readers, length): the outputs that read each position, and then -1."""
    readers: list[list[int]] = [[] for _ in range(window.length)]
    for (output, _), position in np.ndenumerate(window.sources()):
        if position >= 0:
            readers[position].append(output)
    return np.array(list(itertools.zip_longest(*readers, fillvalue=-1)), np.int32)
