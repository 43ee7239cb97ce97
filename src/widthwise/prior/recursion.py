"""The infinite-width recursion through a network's steps, as pure JAX functions.

It runs once with each row against itself, to take the layers' notes on it. Given those, every pair
of rows is independent. Whatever belongs to rows ends in the axes (1, rows).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.networks.layers import Grid, Residual
from widthwise.prior import offsets
from widthwise.prior.offsets import Images, Offset, State
from widthwise.prior.rules import RULES, joined, scaled
from widthwise.prior.steps import Repeat, Step, Steps, branches

Overlaps = Callable[[Offset], Array]
"""The inputs' images x_a[p + offset].x_b[p] / channels."""

# Up to here a sum of products, which fuses with the first layer, beats a product of matrices.
_FEW_CHANNELS = 8


class Profile(NamedTuple):
    """What the recursion finds of each row by itself.

    Attributes:
        notes: For each step, what its rule needs to know.
        diagonal: The output's kernels.
        peaks: (checkpoints, 2, 1, rows): the largest NNGP and NTK entries that meet each layer
            that takes notes, in the order of the listing.
    """

    notes: Any
    diagonal: State
    peaks: Array


def profile(steps: Steps, overlaps: Overlaps) -> Profile:
    """Take the notes on some rows, given their `overlaps` with themselves."""
    peaks: list[Array] = []
    images, notes = _through(steps, _inputs(overlaps, with_ntk=True), None, None, peaks)
    diagonal = images.at(None)
    return Profile(notes, diagonal, _joined_peaks(peaks, diagonal))


def propagate(steps: Steps, images: Images, a: Any, b: Any) -> State:
    """The output's kernels, given the notes on rows `a`, as a `column`, and on rows `b`."""
    return _through(steps, images, a, b, [])[0].at(None)


def between(steps: Steps, overlaps: Overlaps, a: Any, b: Any, with_ntk: bool) -> State:
    """`propagate` from the inputs."""
    return propagate(steps, _inputs(overlaps, with_ntk), a, b)


def finish(state: State, equal: Array, a: State, b: State, scale: Any) -> State:
    """Give pairs of `equal` rows their diagonal, which no rounding has moved, and scale."""

    def complete(block: Array | None, own_a: Any, own_b: Any) -> Any:
        # Taking both rows gives the gradient of a symmetric function.
        return None if block is None else jnp.where(equal, own_a.T / 2 + own_b / 2, block)

    return scaled(State(*map(complete, state, a, b)), scale)


def rows_last(x: Any) -> Any:
    """(rows, *grid, channels) as (positions, channels, 1, rows)."""
    x = x.reshape(len(x), -1, x.shape[-1]) if x.ndim > 2 else x
    return x.transpose(*range(1, x.ndim), 0)[..., None, :]


def column(tree: Any) -> Any:
    """What belongs to rows, turned to stand on the side of a."""
    return jax.tree.map(lambda values: values.swapaxes(-1, -2), tree)


def overlaps_of(x_a: Array, x_b: Array, grid: Grid) -> Overlaps:
    """Those of inputs with their `rows_last`. For all pairs, `x_a` is a `column`."""
    channels = x_a.shape[-3]

    def at(offset: Offset) -> Array:
        moved = offsets.shifted(x_a, grid, offset)
        if channels > _FEW_CHANNELS:
            return jnp.einsum("...cab,...cab->...ab", moved, x_b) / channels
        products = (moved[..., each, :, :] * x_b[..., each, :, :] for each in range(channels))
        return functools.reduce(jnp.add, products) / channels

    return at


def _inputs(overlaps: Overlaps, with_ntk: bool) -> Images:
    def state(nngp: Array) -> State:
        return State(nngp, jnp.zeros_like(nngp) if with_ntk else None)

    image = jax.eval_shape(lambda: overlaps(None))
    return Images(
        lambda offset: state(overlaps(offset)), state(jnp.zeros(image.shape[-2:], image.dtype))
    )


def _through(
    steps: Steps, images: Images, a: Any, b: Any, peaks: list[Array]
) -> tuple[Images, list[Any]]:
    """The images after `steps`. Where the notes `a` and `b` are None, it takes and returns them."""
    notes = []
    for index, step in enumerate(steps):
        if a is None:
            images, note = _noting(step, images, peaks)
            notes.append(note)
        else:
            images = _applied(step, images, a[index], b[index])
    return images, notes


def _applied(step: Step, images: Images, a: Any, b: Any) -> Images:
    if isinstance(step.layer, Residual) and step.mixes:
        return _residual(step, images, a, b, [])[0]
    if step.mixes:
        return RULES[type(step.layer)].apply(step, images, a, b)

    def at(offset: Offset) -> State:
        offset = offsets.rescaled(offset, step.output_grid, step.grid)
        state = images.at(offset)
        if isinstance(step.layer, Residual):
            shared = offsets.fence(state) if step.grid else state
            after = _residual(step, _only(shared, images), a, b, [])[0]
            return after.at(offsets.rescaled(offset, step.grid, step.output_grid))
        if isinstance(step.layer, Repeat):
            return _repeated(step.layer, _only(state, images), a, b, offset)
        return RULES[type(step.layer)].apply(step, state, a, b, offset)

    return Images(at, images.blank)


def _noting(step: Step, own: Images, peaks: list[Array]) -> tuple[Images, Any]:
    """One step of rows against themselves, and its note. The image at 0 is traced only once."""
    if isinstance(step.layer, Residual):
        after, note = _residual(step, own, (None, None), (None, None), peaks)
        state, after = after.at(None), after if step.mixes else _applied(step, own, note, note)
    elif isinstance(step.layer, Repeat):
        state, note = _noting_repeats(step.layer, own, peaks)
        after = _applied(step, own, note, note)
    else:
        note, take_note = (), RULES[type(step.layer)].note
        if take_note:
            peaks.append(_peak(own.at(None))[None])
            note = take_note(step, own)
        after = _applied(step, own, note, note)
        state = after.at(None)
    return Images(lambda offset: state if offset is None else after.at(offset), own.blank), note


def _residual(step: Step, images: Images, a: Any, b: Any, peaks: list[Array]) -> tuple[Images, Any]:
    if step.mixes:
        images = offsets.stored(images, step.grid, step.before)
    (main, main_notes), (side, side_notes) = (
        _through(branch, images, notes_a, notes_b, peaks)
        for branch, notes_a, notes_b in zip(branches(step.layer), a, b, strict=True)
    )
    total = Images(lambda offset: joined(step, main.at(offset), side.at(offset)), images.blank)
    return total, (main_notes, side_notes)


def _repeated(repeat: Repeat, images: Images, a: Any, b: Any, offset: Offset) -> State:
    def turn(index: Array, state: State) -> State:
        steps, notes_a, notes_b = _pick((repeat.layers, a, b), index)
        after = _through(steps, _only(state, images), notes_a, notes_b, [])[0]
        return after.at(offset)

    return jax.lax.fori_loop(*_span(repeat), turn, images.at(offset))


def _noting_repeats(repeat: Repeat, own: Images, peaks: list[Array]) -> tuple[State, Any]:
    @functools.partial(jax.jit, inline=True)  # so that finding its shapes does not trace it again
    def block(steps: Steps, state: State) -> tuple[State, Any]:
        found: list[Array] = []
        after, notes = _through(steps, _only(state, own), None, None, found)
        return after.at(None), (notes, _joined_peaks(found, state))

    def turn(index: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, found = block(_pick(repeat.layers, index), carry[0])
        return state, jax.tree.map(
            lambda stack, new: offsets.put(stack, new, index), carry[1], found
        )

    shapes = block.eval_shape(_pick(repeat.layers, 0), own.at(None))[1]
    stacks = jax.tree.map(lambda each: jnp.zeros((repeat.turns, *each.shape), each.dtype), shapes)
    state, (notes, found) = jax.lax.fori_loop(*_span(repeat), turn, (own.at(None), stacks))
    peaks.append(found.reshape(-1, *found.shape[2:]))
    return state, notes


def _only(state: State, images: Images) -> Images:
    """One image, for steps that will ask for no other."""
    return Images(lambda _: state, images.blank)


def _span(repeat: Repeat) -> tuple[Any, Any]:
    return (0, repeat.turns) if repeat.span is None else repeat.span


def _pick(stacks: Any, index: Any) -> Any:
    return jax.tree.map(lambda stack: offsets.pick(stack, index), stacks)


def _peak(state: State) -> Array:
    both = jax.tree.leaves(state)
    return jnp.stack([each.reshape(-1, *each.shape[-2:]).max(axis=0) for each in both])


def _joined_peaks(peaks: list[Array], like: State) -> Array:
    return jnp.concatenate([jnp.zeros((0, 2, *like.nngp.shape[-2:]), like.nngp.dtype), *peaks])
