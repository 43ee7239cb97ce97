"""One real network's NTK between many rows, in tiles of bounded memory."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, default_device, in_float64
from widthwise.core.compilation import bounded_jit
from widthwise.core.executors import run_tiles
from widthwise.core.limits import require_host_memory, require_memory
from widthwise.core.progress import progress
from widthwise.models.model import Model, Parameters
from widthwise.models.tangent import Factors, Tangent, condensed, layer_kernel, pair_products

# In numbers. A tile's tangent is made in one call; a panel of tiles is kept as others pass by.
_TILE, _PANEL = 2**24, 2**27
_CACHED = 2**20
_FEWEST_TILES = 4  # of a long job, so that the cores share it: XLA would use one
_LONGEST_SIDE = 1024  # rows times outputs in one block of the kernel
_MOST_TRACED = 16  # outputs in one tile: the forward pass is then a small part of its cost


class RowCost(NamedTuple):
    """Of one row's tangent: the numbers it takes to make and to keep, and a pair's products."""

    made: int
    kept: int
    pair_products: int


def row_cost(model: Model, parameters: Parameters, x: Floats, outputs: int, trace: bool) -> RowCost:
    """For a tangent of so many outputs, from shapes alone."""
    leaves, structure = jax.tree.flatten((model, parameters, x[:1]))
    shapes = tuple(jax.ShapeDtypeStruct(np.shape(a), jax.numpy.result_type(a)) for a in leaves)
    return _row_cost(structure, shapes, outputs, trace)


def empirical_ntk(
    model: Model, parameters: Parameters, x: Floats, x2: Floats | None, outputs: int, trace: bool
) -> Floats:
    """(rows, outputs, rows2, outputs) or, with `trace`, the mean of the outputs' own blocks."""
    other = x if x2 is None else x2
    legs = 1 if trace else outputs
    require_host_memory(
        "The NTK", len(x), lambda rows: rows * (rows if x2 is None else len(x2)) * legs**2
    )
    cost_of = functools.partial(row_cost, model, parameters, x, trace=trace)
    # A trace can take its outputs a few at a time, so that no row is differentiated twice.
    count = _even(outputs, _MOST_TRACED) if trace else outputs
    while trace and count > 1 and (excess := len(x) * cost_of(count).kept / _PANEL) > 1:
        count = _even(outputs, min(count - 1, count / excess))
    cost, on_cpu = cost_of(count), default_device().platform == "cpu"
    require_memory("One row's NTK", count, lambda n: 4 * cost.made * n / count, "outputs")
    longest = max(len(x), len(other))
    shared = max(_TILE / cost.made, math.ceil(longest / _FEWEST_TILES))
    side = _even(longest, min(_TILE / cost.kept, _LONGEST_SIDE / legs, shared))
    # Few rows at a time stay in the cache, but there must be enough to pay for reading the weights.
    weights = sum(leaf.size for leaf in jax.tree.leaves(parameters))
    batch = (min(max(weights, _CACHED), _TILE) if on_cpu else _TILE) / cost.made
    tiles, others = blocks(len(x), side), blocks(len(other), side)
    panels = [tiles[each] for each in blocks(len(tiles), max(_PANEL // (side * cost.kept), 1))]
    groups = range(0, outputs, count)
    pairs = len(tiles) * (len(tiles) + 1) // 2 if x2 is None else len(tiles) * len(others)
    kernel = np.zeros((len(x), legs, len(other), legs))

    @in_float64
    def tangent(first: int, rows: Floats, tile: slice) -> Tangent:
        together = _even(size := min(side, len(rows)), batch)
        # Padded with copies, since 0 may be outside the model's domain.
        batches = np.resize(rows[tile], (math.ceil(size / together), together, *rows.shape[1:]))
        found = _tangent(model, parameters, batches, np.eye(count, outputs, first), trace)
        # NumPy's Gram matrices are three times as fast as XLA's, and need no compiling.
        return jax.device_get(found) if on_cpu else found

    with progress("NTK", len(groups) * pairs) as advance:
        for first, panel in itertools.product(groups, panels):
            held: dict[int, Tangent] = {}  # the last panel is let go before this one is made
            made = run_tiles(functools.partial(tangent, first, x), panel, None, "NTK", 4 * _TILE)
            held.update(zip((a.start for a in panel), made, strict=True))
            for b in others if x2 is not None else tiles[tiles.index(panel[0]) :]:
                known = x2 is None and held.get(b.start)
                right = known or tangent(first, other, b)
                for a in (a for a in panel if x2 is not None or a.start <= b.start):
                    part = kernel[a, :, b]
                    block = _kernel(held[a.start], right, trace)
                    part += block[: part.shape[0], :, : part.shape[2]]
                    if x2 is None and a != b:
                        kernel[b, :, a] = part.transpose(2, 3, 0, 1)
                    advance(1)
    return np.divide(kernel, outputs, out=kernel)[:, 0, :, 0] if trace else kernel


def _even(total: int, most: float) -> int:
    """The size of the fewest equal parts of at most `most` that cover `total`."""
    return math.ceil(total / math.ceil(total / max(int(most), 1)))


@functools.lru_cache(maxsize=32)
def _row_cost(
    structure: jax.tree_util.PyTreeDef, shapes: tuple, count: int, trace: bool
) -> RowCost:
    found = []

    def size(tangent: Tangent) -> int:
        return sum(each.inputs.size + each.slopes.size for each in tangent)

    def measure(model: Model, parameters: Parameters, row: Array) -> None:
        outputs = model(parameters, row).shape[1]
        made = model.tangent(parameters, row, jax.numpy.eye(count, outputs))
        kept = condensed(made, trace)
        products = sum(pair_products(each, trace) for each in kept)
        found.append(RowCost(size(made) + size(kept), size(kept), products))

    jax.eval_shape(measure, *jax.tree.unflatten(structure, shapes))
    return found[0]


@functools.partial(bounded_jit, static_argnums=4)
def _tangent(model: Model, parameters: Parameters, x: Array, seeds: Array, trace: bool) -> Tangent:
    """Of rows that come as (batches, rows, ...)."""
    found = jax.lax.map(lambda rows: condensed(model.tangent(parameters, rows, seeds), trace), x)

    def joined(batches: Array) -> Array:
        layers = batches.swapaxes(0, 1)
        return layers.reshape(len(layers), x.shape[0] * x.shape[1], *layers.shape[3:])

    return [Factors(joined(h), joined(slopes), a[0], b[0]) for h, slopes, a, b in found]


def _kernel(left: Tangent, right: Tangent, trace: bool) -> Floats:
    layers = (
        layer_kernel(trace, *layer, *a[2:])
        for a, b in zip(left, right, strict=True)
        for layer in zip(*a[:2], *b[:2], strict=True)
    )
    return np.asarray(functools.reduce(operator.iadd, layers))
