"""Kernels over positions, held by offset.

Between rows a and b, a layer's kernel is a matrix K[q, p] over a's position q and b's position p.
Its *image* at the offset d is K[p + d mod n, p] over p, which is as small as the input. Most layers
never mix offsets, so one image goes through many of them while it is in cache, and only the
offsets that the readout depends on are ever computed.

An image is (positions, rows of a, rows of b), or (positions, 1, rows) for each row against itself.
The positions stand in one line. Vectors have no such axis.
"""

import functools
import itertools
import math
import operator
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

# A larger window is quicker one axis at a time.
_MOST_TAPS = 12
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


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
        def turn(carry: tuple[Any, _Tree]) -> tuple[Any, _Tree]:
            return False, jax.tree.map(jnp.negative, carry[1])

        never = jax.lax.optimization_barrier(np.False_)
        return jax.lax.while_loop(lambda carry: carry[0], turn, (never, tree))[1]

    return jax.lax.platform_dependent(tree, cpu=idle_loop, default=jax.lax.optimization_barrier)


fence.defjvp(lambda primals, tangents: (fence(*primals), *tangents))


def shifted(tree: _Tree, grid: Grid, offset: Offset) -> _Tree:
    """Row a's values at the positions p + offset."""
    if offset is None:
        return tree
    positions = _positions(grid, offset)
    return jax.tree.map(lambda values: _take(values, positions), tree)


def rescaled(offset: Offset, grid: Grid, other: Grid) -> Offset:
    """The same offset on the `other` side of a stride."""
    if offset is None or grid == other:
        return offset
    return offset * np.array(other, np.int32) // np.array(grid, np.int32)


def tap_means(state: State, windows: tuple[Window, ...], offset: Offset) -> State:
    """The mean over the taps t of K[stride j - low + t, stride i - low + t], within one image."""
    if math.prod(each.size for each in windows) > _MOST_TAPS and len(parts := by_axis(windows)) > 1:
        halfway = tuple(each.outputs for each in parts[0])
        moved = rescaled(offset, tuple(each.length for each in windows), halfway)
        return tap_means(tap_means(state, parts[0], offset), parts[1], moved)
    # Each tap is a gather, not a slice of a padded image: padding would be a slow pass of its own.
    sources: Any = np.zeros((1, 1), np.int32)
    weights: Any = np.ones((1, 1))
    for axis, window in enumerate(windows):
        read = window.sources().T
        inside = (read >= 0) * (1 / window.size)
        if offset is not None and not window.circular and window.size > 1:
            inside = inside * _inside_for_a(window, offset[axis])
        sources = _on_grid(np.add, sources * window.length, np.maximum(read, 0).astype(np.int32))
        weights = _on_grid(operator.mul, weights, inside)
    weights = weights.astype(state.nngp.dtype)
    state, weights = (fence(state), weights) if offset is None else fence((state, weights))

    def mean(image: Array) -> Array:
        terms = (weights[tap, :, None, None] * _take(image, at) for tap, at in enumerate(sources))
        return functools.reduce(jnp.add, terms)

    nngp, ntk = jax.tree.map(mean, state)
    return State(fence(nngp), ntk)  # only the first has several readers


def _inside_for_a(window: Window, offset: Array) -> Array:
    """(taps, outputs): whether the tap stays on the grid, `offset` further along."""
    anchors = jax.lax.rem(
        window.stride * _count_to(window.outputs) + offset, jnp.int32(window.length)
    )
    read = anchors[None] + _count_to(window.size)[:, None] - window.low
    return (read >= 0) & (read < window.length)


def _on_grid(join: Callable[[Any, Any], Any], earlier: Any, axis: Any) -> Any:
    """Extend (taps, positions) by those of one more axis."""
    return join(earlier[:, None, :, None], axis[None, :, None]).reshape(
        len(earlier) * len(axis), -1
    )


def by_axis(windows: tuple[Window, ...]) -> list[tuple[Window, ...]]:
    """The same windows as passes along one axis each."""
    if len(windows) == 1 or min(each.size for each in windows) == 1:
        return [windows]
    first, second = windows
    return [(first, _unchanged(second.length)), (_unchanged(first.outputs), second)]


def _unchanged(length: int) -> Window:
    return Window(length, 1, 1, 0, length, False)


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
        return put(table, image, _slot(offset, grid, offsets))

    table = gathered(images, offsets, (count(offsets), math.prod(grid)), add)
    return _from_table(table, grid, offsets, images.blank)


def window_sums(
    images: Images, windows: tuple[Window, ...], before: Offsets, after: Offsets
) -> Images:
    """A K A^T at the offsets `after`, where a row of A is 1 on a window and 0 elsewhere."""
    grid = tuple(each.outputs for each in windows)
    size = count(after) * math.prod(grid)

    def add(table: Array, image: Array, offset: Offset) -> Array:
        targets: Any = np.zeros((1, 1), int)
        for axis, (window, kept) in enumerate(zip(windows, after, strict=True)):
            here = _readers(window)
            there = shifted(jnp.asarray(here.T), (window.length,), _along(offset, axis)).T
            apart = there[:, None] - here[None] + window.outputs
            index = _take(np.resize(_indices(window.outputs, kept), 2 * window.outputs + 1), apart)
            target = index * (count(after[axis + 1 :]) * math.prod(grid))
            target += here[None] * math.prod(grid[axis + 1 :])
            read = (here[None] >= 0) & (there[:, None] >= 0) & (index >= 0)
            target = jnp.where(read, target, size).reshape(-1, window.length)  # size is dropped
            targets = _on_grid(operator.add, targets, target)
        copies = jnp.broadcast_to(image, (len(targets), *image.shape))
        return table.at[targets].add(copies, mode="drop", wrap_negative_indices=False)

    table = gathered(images, before, (size,), add)
    table = jax.tree.map(lambda flat: flat.reshape(count(after), -1, *flat.shape[1:]), table)
    return _from_table(table, grid, after, images.blank)


def as_matrices(images: Images, grid: Grid) -> State:
    """All of K[q, p]: (q, p, rows of a, rows of b)."""

    def add(matrix: Array, image: Array, offset: Offset) -> Array:
        return matrix.at[_entries(grid, offset)].set(image, unique_indices=True, **_UNCHECKED)

    return gathered(images, every_offset(grid), (math.prod(grid),) * 2, add)


def from_matrices(state: State, grid: Grid, blank: State) -> Images:
    """The inverse of `as_matrices`."""

    def at(offset: Offset) -> State:
        return fence(jax.tree.map(lambda matrix: _take(matrix, _entries(grid, offset)), state))

    return Images(at, blank)


def _entries(grid: Grid, offset: Offset) -> tuple[Array, Array]:
    return _positions(grid, offset), _positions(grid, None)


def _positions(grid: Grid, offset: Offset) -> Array:
    """p + offset for every position p."""
    if offset is None:
        return _count_to(math.prod(grid))
    line = jnp.zeros(1, jnp.int32)
    for axis, length in enumerate(grid):
        moved = jax.lax.rem(_count_to(length) + offset[axis], jnp.int32(length))
        line = (line[:, None] * length + moved[None]).ravel()
    return line


def _count_to(length: int) -> Array:
    return jax.lax.iota(np.int32, length)


def _along(offset: Offset, axis: int) -> Offset:
    return None if offset is None else offset[axis : axis + 1]


def _take(values: Any, positions: Any) -> Array:
    return jnp.asarray(values).at[positions].get(**_UNCHECKED)


def pick(stack: Any, index: Any) -> Array:
    """`stack[index]`, with no checks of the index to compile."""
    return jax.lax.dynamic_index_in_dim(stack, index, 0, False, allow_negative_indices=False)


def put(stack: Array, item: Array, index: Any) -> Array:
    """`stack` with `item` at `index`, likewise."""
    return jax.lax.dynamic_update_index_in_dim(stack, item, index, 0, allow_negative_indices=False)


def _from_table(table: State, grid: Grid, offsets: Offsets, blank: State) -> Images:
    def at(offset: Offset) -> State:
        return jax.tree.map(lambda images: pick(images, _slot(offset, grid, offsets)), table)

    return Images(at, blank)


def _slot(offset: Offset, grid: Grid, offsets: Offsets) -> Any:
    """Where a table of these `offsets` keeps the image at `offset`."""
    slot: Any = 0
    if offset is not None:
        for axis, kept in enumerate(offsets):
            slot = slot * len(kept) + pick(_indices(grid[axis], kept), offset[axis])
    return slot


def _indices(length: int, kept: tuple[int, ...]) -> np.ndarray:
    """Each offset's index among those that are `kept`, or -1."""
    indices = np.full(length, -1)
    indices[list(kept)] = np.arange(len(kept))
    return indices


def _readers(window: Window) -> np.ndarray:
    """(most readers, length): the outputs that read each position, and then -1."""
    readers: list[list[int]] = [[] for _ in range(window.length)]
    for (output, _), position in np.ndenumerate(window.sources()):
        if position >= 0:
            readers[position].append(output)
    return np.array(list(itertools.zip_longest(*readers, fillvalue=-1)), np.int32)
