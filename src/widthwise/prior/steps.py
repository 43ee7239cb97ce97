"""A network as the steps of its kernels' recursion: no widths, and only the offsets that count.

Steps are a pytree whose leaves are the network's numbers, so compiled code serves any of those.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from widthwise.core.arrays import bucket
from widthwise.networks.layers import (
    WEIGHT_NUMBERS,
    Activate,
    Attention,
    AvgPool,
    Conv,
    Dense,
    Flatten,
    Grid,
    Layer,
    Residual,
    Weighted,
)
from widthwise.networks.mlp import MLP
from widthwise.networks.network import Network
from widthwise.networks.windows import Window
from widthwise.networks.wiring import Wiring, listing, wire
from widthwise.prior.offsets import Offsets, by_axis, every_offset, offsets_read

_LONGEST_REPEAT = 8
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Step:
    """A layer in its place. A `Residual` or a `Repeat` holds steps.

    Attributes:
        grid, output_grid: The positions before it and after it.
        before, after: The offsets that are needed there.
        windows: Of a convolution or a pool; they overrule the layer's own.
        mixes: Whether an image after it draws on several before it.
    """

    layer: Any
    grid: Grid = field(default=(), metadata=_STATIC)
    output_grid: Grid = field(default=(), metadata=_STATIC)
    before: Offsets = field(default=(), metadata=_STATIC)
    after: Offsets = field(default=(), metadata=_STATIC)
    windows: tuple[Window, ...] = field(default=(), metadata=_STATIC)
    mixes: bool = field(default=False, metadata=_STATIC)


Steps = tuple[Step, ...]


@dataclass(frozen=True, repr=False)
class Repeat(Layer):
    """The same steps many times, as a loop that compiles once. Their numbers are stacked.

    Attributes:
        span: The first turn and the end, if not all are taken. Reverse derivatives need None.
    """

    layers: Steps
    span: tuple[int, int] | None = None

    _numbers = ("layers", "span")

    @property
    def turns(self) -> int:
        """How many sets of numbers it holds."""
        return len(jax.tree.leaves(self.layers)[0])


def steps_of(net: Network, shape: tuple[int, ...], **variances: Any) -> Steps:
    """The steps of `net` on rows of this shape; `variances` are as for `Network.wiring`."""
    return _backwards(net.wiring(shape, **variances), (), ())


def mlp_steps(net: MLP, features: int, *, any_depth: bool, **variances: Any) -> Steps:
    """The first layer, and one loop through all the others.

    With `any_depth`, the loop's length is a number like the others, so nearby depths share code.
    """
    if net.parameterization == "ntk":  # all layers agree, and there may be 100,000
        wiring = wire(net.layers[-1:], "ntk", (features,), variances)
    else:
        wiring = net.wiring((features,), **variances)
    dense = [_bare(each.layer) for _, each in listing(wiring) if isinstance(each.layer, Dense)]
    turns = np.arange(bucket(net.depth) if any_depth else net.depth)
    chosen = np.minimum(turns + 1, len(dense) - 1)
    later = jax.tree.map(lambda *numbers: _stacked(numbers)[chosen], *dense)
    shortcut = np.where(turns < net.depth - 1, net.residual, 0.0)  # none into the readout
    block = Residual().filled(layers=(Step(Activate(net.phi)), Step(later)), shortcut=shortcut)
    return Step(dense[0]), Step(Repeat((Step(block),), (0, net.depth) if any_depth else None))


def flattened(steps: Steps, times: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step, those within others too, and how often it is taken."""
    for step in steps:
        yield step, times
        if isinstance(layer := step.layer, Repeat):
            turns = layer.turns if layer.span is None else layer.span[1] - layer.span[0]
            yield from flattened(layer.layers, times * turns)
        elif isinstance(layer, Residual):
            yield from flattened(sum(branches(layer), ()), times)


def branches(layer: Residual) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The layers of both branches. A shortcut that is a multiple has none."""
    return layer.layers, layer.shortcut if isinstance(layer.shortcut, tuple) else ()


def _backwards(wiring: Wiring, grid: Grid, needed: Offsets) -> Steps:
    """The steps that end on this `grid` with the `needed` offsets."""
    steps: list[Step] = []
    for wired in reversed(wiring):
        step = Step(_bare(wired.layer), wired.grid, grid, needed, needed)
        steps[:0] = _planned(step)
        grid, needed = wired.grid, steps[0].before
    return tuple(_rolled(steps))


def _planned(step: Step) -> list[Step]:
    """The steps of one layer, with the offsets that they need."""
    layer, grid = step.layer, step.grid
    match layer:
        case Conv():
            return _convolution(step, layer.windows(grid))
        case AvgPool():
            return _pool(layer.windows(grid), step.after)
        case Residual():
            main, side = (_backwards(way, step.output_grid, step.after) for way in branches(layer))
            reads = main[0].before, side[0].before if side else step.after
            before = tuple(tuple(sorted({*one, *other})) for one, other in zip(*reads, strict=True))
            layer = layer.filled(layers=main, shortcut=side or _multiple(layer.shortcut))
            mixes = any(each.mixes for each in main + side)
            return [replace(step, layer=layer, before=before, mixes=mixes)]
        case Flatten():
            return [replace(step, before=((0,),) * len(grid), mixes=True)]
    if layer.needs_positions:
        return [replace(step, before=every_offset(grid), mixes=True)]
    return [step]


def _multiple(shortcut: Any) -> Any:
    return 1.0 if isinstance(shortcut, tuple) else shortcut


def _convolution(step: Step, windows: tuple[Window, ...]) -> list[Step]:
    """Where strides divide the grid, the image at D comes from the one at stride D alone."""
    axes = list(zip(windows, step.after, strict=True))
    if all(each.stride * each.outputs == each.length or after == (0,) for each, after in axes):
        before = tuple(tuple(each.stride * offset for offset in after) for each, after in axes)
        return [replace(step, before=before, windows=windows)]
    # Otherwise it is taken at every position, and then thinned by a pool with one tap.
    thinning = _pool(tuple(each._replace(size=1, low=0) for each in windows), step.after)
    everywhere = tuple(each._replace(stride=1, outputs=each.length) for each in windows)
    needed = thinning[0].before
    return [Step(step.layer, step.grid, step.grid, needed, needed, everywhere), *thinning]


def _pool(windows: tuple[Window, ...], after: Offsets) -> list[Step]:
    """Windows that overlap send each entry to many places, so they go one axis at a time."""
    if any(each.size > each.stride for each in windows) and len(passes := by_axis(windows)) > 1:
        last = _pool(passes[1], after)
        return [*_pool(passes[0], last[0].before), *last]
    grids = tuple(each.length for each in windows), tuple(each.outputs for each in windows)
    return [Step(AvgPool(), *grids, tuple(map(offsets_read, windows, after)), after, windows, True)]


def _bare(layer: Layer) -> Layer:
    """`layer` without its width, which would be compiled in."""
    if not isinstance(layer, Weighted):
        return layer
    numbers = {name: _as_real(getattr(layer, name)) for name in WEIGHT_NUMBERS}
    return layer.filled(**numbers, **dict.fromkeys({"width", "channels", "heads"} & {*vars(layer)}))


def _as_real(number: Any) -> Any:
    return number * 1.0


def _rolled(steps: list[Step]) -> Iterator[Step]:
    """`steps`, with each run of like blocks as one `Repeat`."""
    kinds = [(step.mixes, jax.tree.structure(step)) for step in steps]
    start = 0
    while start < len(steps):
        runs = [(_turns(kinds, start, size), size) for size in range(1, _LONGEST_REPEAT + 1)]
        turns, size = max(runs, key=lambda run: (run[0] - 1) * run[1])
        blocks = [tuple(steps[start + size * turn :][:size]) for turn in range(turns)]
        if turns > 1 and jax.tree.leaves(blocks):
            block = jax.tree.map(lambda *numbers: _stacked(numbers), *blocks)
            yield replace(steps[start], layer=Repeat(block), windows=())
        else:
            yield from steps[start : start + size * turns]
        start += size * turns


def _turns(kinds: list[Any], start: int, size: int) -> int:
    """How often the `size` steps from `start` stand in a row."""
    block, turns = kinds[start : start + size], 1
    mixes = any(kind[0] for kind in block)
    while not mixes and kinds[start + size * turns : start + size * (turns + 1)] == block:
        turns += 1
    return turns


def _stacked(numbers: Sequence[Any]) -> Any:
    traced = any(isinstance(number, jax.Array) for number in numbers)
    return (jnp if traced else np).asarray(numbers)


def entries(steps: Steps) -> int:
    """The work for one pair of rows: how many entries all layers with weights compute."""
    weighted = (each for each in flattened(steps) if isinstance(each[0].layer, Weighted))
    return sum(times * _size(step.grid, step.before) for step, times in weighted)


def stored_entries(steps: Steps) -> int:
    """The most entries of one kernel that any step holds at once for one pair of rows."""

    def held(step: Step) -> int:
        if not step.mixes or step.layer.ends_positions:
            return math.prod(step.grid)
        return (
            _size(step.output_grid, step.after) if step.windows else _size(step.grid, step.before)
        )

    return max(held(step) for step, _ in flattened(steps))


def noted_entries(steps: Steps) -> int:
    """At most how many numbers the layers note of one row."""

    def noted(step: Step) -> int:
        positions = math.prod(step.grid)
        return positions**2 if isinstance(step.layer, Attention) else positions

    return sum(times * noted(step) for step, times in flattened(steps))


def _size(grid: Grid, offsets: Offsets) -> int:
    return math.prod(grid) * math.prod(map(len, offsets))
