"""Infinite-width kernels: the NNGP and the NTK."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, bucket, in_float64
from widthwise.core.checks import as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.networks.activations import Cubic, has_closed_form
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.prior import tiles

_LARGEST = 1e300
# Past this much more variance than a linear network would have, the cubic term has taken over.
_BLOW_UP = 1e4


class Kernels(NamedTuple):
    """The covariance of the outputs at initialisation, and the neural tangent kernel."""

    nngp: Floats
    ntk: Floats


class LayerKernels(NamedTuple):
    """The kernels of one layer's preactivations, and the NNGP diagonals of its rows and columns."""

    nngp: Floats
    ntk: Floats
    variance: Floats
    variance2: Floats


def kernels(net: MLP, x: ArrayLike, x2: ArrayLike | None = None) -> Kernels:
    """The infinite-width kernels between the rows of `x` and those of `x2` (by default, `x`).

    Raises:
        OutOfRange: An input overflows or blows up inside the network, a user's own activation
            cannot be averaged to 1e-8, or the kernels do not fit in memory.
    """
    return Kernels(*_output_kernels(net, x, x2, count=2))


def nngp(net: MLP, x: ArrayLike, x2: ArrayLike | None = None) -> Floats:
    """The NNGP kernel alone, in half the memory."""
    return _output_kernels(net, x, x2, count=1)[0]


@in_float64
def kernel_diagonals(net: MLP, x: ArrayLike) -> Kernels:
    """Each row's kernels with itself."""
    net, x = as_mlp(net), as_inputs(x)
    blocks = tiles.split(net, x, tiles.tile_side(len(x)))
    parts = [_checked(net, block, "x")[:, -1].copy() for block in blocks]
    return Kernels(*np.concatenate(parts, axis=1) * net.output_scale**2)


def layer_kernels(net: MLP, x: ArrayLike, x2: ArrayLike | None = None) -> list[LayerKernels]:
    """The kernels of each hidden layer and then of the output, before `output_scale`."""
    net = as_mlp(net)
    stack, variances, variances2 = _evaluate(net, x, x2, range(net.depth + 1), 2, 1.0)
    return [
        LayerKernels(both[0], both[1], variance, variance2)
        for both, variance, variance2 in zip(stack, variances, variances2, strict=True)
    ]


def _output_kernels(net: MLP, x: ArrayLike, x2: ArrayLike | None, count: int) -> Floats:
    net = as_mlp(net)
    return _evaluate(net, x, x2, [net.depth], count, net.output_scale**2)[0][0]


@in_float64
def _evaluate(
    net: MLP, x: ArrayLike, x2: ArrayLike | None, stops: Iterable[int], count: int, scale: float
) -> tuple[Floats, Floats, Floats]:
    """`count` kernels after each number of layers in `stops`, and both sides' variances there."""
    stops = list(stops)
    x = as_inputs(x)
    x2 = None if x2 is None else as_inputs(x2, "x2", x.shape[1])
    side = tiles.tile_side(len(x) if x2 is None else max(len(x), len(x2)))

    def floats(rows: int) -> float:
        columns = rows if x2 is None else len(x2)
        per_row = x.shape[1] + 2 * bucket(net.depth + 1)
        return count * len(stops) * rows * columns + (rows + columns) * per_row

    def prepare(inputs: Floats, name: str) -> tuple[list[tiles.Block], Floats]:
        blocks = tiles.split(net, inputs, side)
        return blocks, np.hstack([_checked(net, block, name)[0, stops] for block in blocks])

    require_memory("The kernel", len(x), floats)
    rows, variances = prepare(x, "x")
    columns, variances2 = (rows, variances) if x2 is None else prepare(x2, "x2")
    stack = np.empty((len(stops), count, variances.shape[1], variances2.shape[1]))
    tiles.fill(net, rows, columns, stops, stack, scale)
    return stack, variances, variances2


def _checked(net: MLP, block: tiles.Block, name: str) -> Floats:
    """A block's diagonals as (2, depth + 1, rows). They bound every entry, so they find trouble."""
    rows = block.rows
    diagonals = np.array(block.side.diagonals)[:, : net.depth + 1, : rows.stop - rows.start]
    bad = ~(diagonals < _LARGEST / max(net.output_scale, 1.0) ** 2).all(axis=0)
    if isinstance(net.phi, Cubic):
        linear_growth = net.weight_variance ** np.arange(net.depth + 1.0)[:, None]
        bad |= diagonals[0] / _BLOW_UP > diagonals[0, 0] * linear_growth
    if not bad.any():
        return diagonals
    layer, row = np.argwhere(bad)[0]
    where = f"Row {rows.start + row} of {name}"
    variance = diagonals[0, max(layer - 1, 0), row]
    if isinstance(net.phi, Cubic):
        raise OutOfRange(
            f"{where} blows up inside the shaped network, by layer {layer} of {net.depth}: "
            "scale the inputs down, or bring psi closer to 0."
        )
    if not has_closed_form(net.phi) and layer and np.isnan(diagonals[:, layer, row]).any():
        raise OutOfRange(
            f"{where} reaches a preactivation variance of {variance:.3g} in layer {layer}, where "
            "this activation is too steep or not smooth enough to average to 1e-8: "
            "scale the inputs down, or use one with a closed form, such as tanh or gelu."
        )
    raise OutOfRange(
        f"{where} overflows in layer {layer + 1}: "
        "use smaller inputs, a smaller weight_variance or fewer layers."
    )
