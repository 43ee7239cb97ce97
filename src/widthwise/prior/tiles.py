"""The recursion on blocks of rows, compiled once for a network's layout and any number of rows."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, default_device, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.gaussian.averages import takes_series
from widthwise.networks.layers import Activate
from widthwise.prior import recursion
from widthwise.prior.offsets import Images, State
from widthwise.prior.steps import Repeat, Step, Steps, flattened, noted_entries, stored_entries

# LLVM unrolls a loop over fewer than about 40 numbers, and then vectorises it badly.
_SIDE = 48
# Entries of an image that stays in cache, and the most that a step may store: 34 MB for a kernel.
_CACHED_ENTRIES, _STORED_ENTRIES = 2**14, 2**22
# With a narrower strip, the work on b's variances takes as long as that on the pairs.
_NARROWEST_STRIP = 4
# Both kernels, as they are stored, as they are multiplied, and as they were before.
_STORED_COPIES = 8


class Tiling(NamedTuple):
    """A block has `side` rows. `strip` of them meet a whole block at a time."""

    side: int
    strip: int


class Side(NamedTuple):
    """What pairs need to know of a block's rows. Equal rows, and no others, share `marks`."""

    x: Any
    marks: Floats
    notes: Any
    diagonal: State


def tiling(steps: Steps, rows: int) -> Tiling:
    """The sizes for so many rows. There are few, since each costs a compilation."""
    on_cpu = default_device().platform == "cpu"
    if not (grid := steps[0].grid):
        # A CPU wants a tile in cache, and transposes a power of two slowly.
        side = _SIDE if rows <= _SIDE else 336 if on_cpu else 1024
        return Tiling(side, side)
    pairs = (1 if on_cpu else 8) * _STORED_ENTRIES / stored_entries(steps)
    layers = [step.layer for step, _ in flattened(steps)]
    if any(isinstance(layer, Activate) and takes_series(layer.phi) for layer in layers):
        side = strip = _SIDE if rows > 8 else 8  # a square shares the series' coefficients best
    else:
        cached = _CACHED_ENTRIES / math.prod(grid) / _SIDE if on_cpu else _SIDE
        side, strip = _SIDE, int(max(cached, _NARROWEST_STRIP))
    side = _divisor(side, 4 * pairs)  # a narrow block is slow, so it may store more
    return Tiling(side, _divisor(side, min(strip, pairs / side)))


def working_floats(steps: Steps, tiling: Tiling) -> float:
    """The memory that one core needs for two blocks."""
    notes = 2 * tiling.side * noted_entries(steps)
    return notes + _STORED_COPIES * stored_entries(steps) * tiling.side * tiling.strip


def describe(steps: Steps, x: Floats, side: int) -> tuple[Side, Array]:
    """A block of rows, padded with zeros to `side`, and their `Profile.peaks`."""
    x = x if len(x) == side else pad_to(x, side)
    flat = x.reshape(side, -1)
    # Unlike BLAS, einsum sums every row in the same order, so equal rows get equal numbers.
    marks = np.stack(
        [np.einsum("ij,ij->i", flat, flat), np.einsum("ij,j->i", flat, _probe(flat[0].size))]
    )
    if x.ndim == 2:
        found = _vector_profile(steps, marks[:1] / x.shape[1])
    else:
        x = recursion.rows_last(x)
        found = _profile(steps, x)
    # Moving a few numbers once takes longer than passing them in each call.
    kept = jax.device_put(x) if x.size > _CACHED_ENTRIES else x
    return Side(kept, marks, found.notes, found.diagonal), found.peaks


def output_block(
    steps: Steps, a: Side, b: Side, part: slice, *, strip: int, with_ntk: bool, scale: float
) -> list[Array]:
    """`scale` times the output's kernels between two blocks; only that `part` of a counts."""
    if steps[0].grid:
        state = _by_strips(steps, a, b, (part.start, part.stop), scale, strip, with_ntk)
    else:
        overlaps = _overlaps(a.x, b.x, a.marks, b.marks)
        state = _from_overlaps(steps, overlaps, _without_x(a), _without_x(b), scale, with_ntk)
    return jax.tree.leaves(state)


def layer_blocks(steps: Steps, a: Side, b: Side, part: slice) -> list[Array]:
    """Both kernels at each layer of an MLP in turn, before equal rows are given their diagonal."""
    overlaps = _overlaps(a.x, b.x, a.marks, b.marks)
    first, (_, depth) = steps[0], steps[1].layer.span
    states = [
        _advance((first,), State(overlaps, jax.device_put(np.zeros(overlaps.shape))), [()], [()])
    ]
    for layer in range(int(depth)):
        turn = Step(Repeat(steps[1].layer.layers, (layer, layer + 1)))
        states.append(_advance((turn,), states[-1], a.notes[1:], b.notes[1:]))
    return jax.tree.leaves(states)


def equal_rows(marks_a: Any, marks_b: Any) -> Any:
    """Which pairs of rows are the same."""
    return (marks_a[0, :, None] == marks_b[0]) & (marks_a[1, :, None] == marks_b[1])


def _divisor(number: int, limit: float) -> int:
    """The largest up to `limit`, or 1."""
    return max(
        each for each in range(1, number + 1) if number % each == 0 and each <= max(limit, 1)
    )


@functools.lru_cache(maxsize=8)
def _probe(size: int) -> Floats:
    return np.random.default_rng(0).standard_normal(size)


def _without_x(side: Side) -> Side:
    return side._replace(x=None)


def _compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    # Processors that have wide vectors do not use them unless asked; all others ignore this.
    wide = {"xla_cpu_prefer_vector_width": 512}
    return functools.partial(bounded_jit, compiler_options=wide, **options)


@bounded_jit
def _profile(steps: Steps, x: Array) -> recursion.Profile:
    return recursion.profile(steps, recursion.overlaps_of(x, x, steps[0].grid))


@_compiled(static_argnums=(5, 6))
def _by_strips(
    steps: Steps, a: Side, b: Side, span: tuple[int, int], scale: float, strip: int, with_ntk: bool
) -> State:
    def add_strip(index: Array, block: State) -> State:
        def part(values: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(values, index * strip, strip, axis=-1)

        x, notes = recursion.column(jax.tree.map(part, (a.x, a.notes)))
        state = recursion.between(
            steps, recursion.overlaps_of(x, b.x, steps[0].grid), notes, b.notes, with_ntk
        )
        put = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=index * strip, axis=0
        )
        return jax.tree.map(put, block, state)

    blank = jnp.zeros((a.x.shape[-1], b.x.shape[-1]))
    start = State(blank, blank if with_ntk else None)
    state = jax.lax.fori_loop(span[0] // strip, -(-span[1] // strip), add_strip, start)
    return recursion.finish(state, equal_rows(a.marks, b.marks), a.diagonal, b.diagonal, scale)


# Vectors meet in programs of their own, so that a new number of features compiles only one product.


@bounded_jit
def _vector_profile(steps: Steps, overlaps: Array) -> recursion.Profile:
    return recursion.profile(steps, lambda _: overlaps)


@_compiled()
def _overlaps(x_a: Array, x_b: Array, marks_a: Array, marks_b: Array) -> Array:
    """x.x' / n0, but 0 for equal rows: they are the slowest to sum, and `finish` has them."""
    return jnp.where(equal_rows(marks_a, marks_b), 0.0, x_a @ x_b.T / x_a.shape[1])


@_compiled(static_argnums=5, donate_argnums=1)
def _from_overlaps(
    steps: Steps, overlaps: Array, a: Side, b: Side, scale: float, with_ntk: bool
) -> State:
    notes = recursion.column(a.notes)
    state = recursion.between(steps, lambda _: overlaps, notes, b.notes, with_ntk)
    return recursion.finish(state, equal_rows(a.marks, b.marks), a.diagonal, b.diagonal, scale)


@_compiled()
def _advance(steps: Steps, state: State, notes_a: Any, notes_b: Any) -> State:
    images = Images(lambda _: state, state)
    return recursion.propagate(steps, images, recursion.column(notes_a), notes_b)
