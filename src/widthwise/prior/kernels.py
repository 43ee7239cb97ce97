"""Infinite-width kernels: the NNGP and the NTK."""

import functools
import math
from concurrent.futures import Executor
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_rows
from widthwise.core.executors import as_executor
from widthwise.core.limits import require_host_memory, require_memory
from widthwise.core.repeats import row_groups
from widthwise.networks.mlp import MLP, as_mlp, mlp_of
from widthwise.networks.network import Network, as_network, channels_last
from widthwise.prior import assembly, tiles
from widthwise.prior.assembly import Block, Job
from widthwise.prior.steps import Steps, entries, mlp_steps, steps_of
from widthwise.prior.trouble import refuse_trouble

# Finding the limit on memory would take a third of a small call.
_SURELY_FITS = 2**20


class Kernels(NamedTuple):
    """The covariance of the outputs at initialisation, and the neural tangent kernel."""

    nngp: Annotated[Floats, "rows rows2"]
    ntk: Annotated[Floats, "rows rows2"]


class LayerKernels(NamedTuple):
    """The kernels of one layer's preactivations, and the NNGP diagonals of its rows and columns."""

    nngp: Floats
    ntk: Floats
    variance: Floats
    variance2: Floats


def kernels(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    x2: Annotated[ArrayLike, "rows2 *features"] | None = None,
    *,
    executor: Executor | None = None,
) -> Kernels:
    """The infinite-width kernels between the rows of `x` and those of `x2` (by default, `x`).

    Args:
        x, x2: (rows, features), (rows, length, channels) or (rows, height, width, channels).
        executor: A Dask client or any `concurrent.futures.Executor`; by default, all cores here.

    Raises:
        OutOfRange: An input overflows or blows up inside the network, a user's own activation
            cannot be averaged to 1e-8, or the kernels do not fit in memory.
    """
    return Kernels(*_output_kernels(net, x, x2, 2, as_executor(executor)))


def nngp(net: Network, x: ArrayLike, x2: ArrayLike | None = None) -> Floats:
    """The NNGP kernel alone, in half the memory."""
    return _output_kernels(net, x, x2, 1, None)[0]


def kernel_diagonals(net: Network, x: ArrayLike) -> Kernels:
    """Each row's kernels with itself."""
    x = as_rows(x)
    net, steps = _planned(as_network(net), x.shape[1:])
    found = _checked(net, _job(net, steps, len(x), 2), x, "x", None, keep=False, layers=[-1])
    return Kernels(*found[1][0] * net.output_scale**2)


def layer_kernels(net: MLP, x: ArrayLike, x2: ArrayLike | None = None) -> list[LayerKernels]:
    """The kernels of each hidden layer and then of the output, before `output_scale`."""
    x, x2 = _as_sides(x, x2)
    mlp = as_network(net) if isinstance(net, MLP) else as_mlp(net, x.shape[-1])
    net, steps = _planned(mlp, x.shape[1:])  # type: ignore[assignment]
    job = _job(net, steps, _longest(x, x2), 2)._replace(kernels=tiles.layer_blocks)
    stack, own, own2 = _evaluate(net, job, x, x2, 2 * (net.depth + 1), None, slice(None))
    stack = stack.reshape(-1, 2, *stack.shape[1:])
    groups = row_groups(x if x2 is None else np.concatenate([x, x2]))
    rows, columns = np.nonzero(groups[: len(x), None] == groups[-stack.shape[-1] :])
    stack[..., rows, columns] = own[..., rows]
    return [
        LayerKernels(*both, diagonal[0], diagonal2[0])  # type: ignore[call-arg]
        for both, diagonal, diagonal2 in zip(stack, own, own2, strict=True)
    ]


def kernel_work(net: Network, shape: tuple[int, ...]) -> float:
    """Roughly the nominal core-seconds of both kernels for one pair of rows of this shape."""
    net, steps = _planned(net, shape)
    return 2e-9 * (entries(steps) * (net.depth if isinstance(net, MLP) else 1) + shape[-1] / 30)


def _output_kernels(
    net: Network, x: ArrayLike, x2: ArrayLike | None, count: int, executor: Executor | None
) -> Floats:
    net, (x, x2) = as_network(net), _as_sides(x, x2)
    net, steps = _planned(net, x.shape[1:])
    return _evaluate(net, _job(net, steps, _longest(x, x2), count), x, x2, count, executor, [])[0]


def _as_sides(x: ArrayLike, x2: ArrayLike | None) -> tuple[Floats, Floats | None]:
    x = as_rows(x)
    return x, None if x2 is None else as_rows(x2, "x2", x.shape[1:])


def _longest(x: Floats, x2: Floats | None) -> int:
    return len(x) if x2 is None else max(len(x), len(x2))


@functools.lru_cache(maxsize=32)
def _planned(net: Network, shape: tuple[int, ...]) -> tuple[Network, Steps]:
    """`net`, as an `MLP` if it is one, and its steps."""
    mlp = net if isinstance(net, MLP) and len(shape) == 1 else mlp_of(net, shape)
    if mlp is None:
        return net, steps_of(net, shape)
    return mlp, mlp_steps(mlp, shape[0], any_depth=True)


def _job(net: Network, steps: Steps, rows: int, count: int) -> Job:
    tiling = tiles.tiling(steps, rows)
    floats, positions = tiles.working_floats(steps, tiling), math.prod(steps[0].grid)
    if positions > 1 and floats > _SURELY_FITS:  # what is too large stores pairs of positions

        def needed(fewer: int) -> float:
            return floats * (fewer / positions) ** 2

        require_memory("This network's kernel of two rows", positions, needed, "positions")
    options: dict[str, Any] = {
        "strip": tiling.strip,
        "with_ntk": count == 2,
        "scale": net.output_scale**2,
    }
    return Job(steps, tiling, floats, functools.partial(tiles.output_block, **options))


def _evaluate(
    net: Network,
    job: Job,
    x: Floats,
    x2: Floats | None,
    count: int,
    executor: Executor | None,
    layers: Any,
) -> tuple[Floats, Floats, Floats]:
    """The job's `count` kernels, and both sides' diagonals at some `layers`."""

    def floats(rows: int) -> float:
        columns = rows if x2 is None else len(x2)
        return count * rows * columns + (rows + columns) * x[0].size

    if floats(len(x)) > _SURELY_FITS:
        require_host_memory("The kernel", len(x), floats)
    rows, own = _checked(net, job, x, "x", executor, True, layers)
    columns, own2 = (
        (rows, own) if x2 is None else _checked(net, job, x2, "x2", executor, True, layers)
    )
    stack = np.empty((count, own.shape[-1], own2.shape[-1]))
    assembly.fill(job, rows, columns, stack, executor)
    return stack, own, own2


def _checked(
    net: Network, job: Job, x: Floats, name: str, executor: Executor | None, keep: bool, layers: Any
) -> tuple[list[Block], Floats]:
    """The blocks of `x`, if no row is trouble, and their diagonals as (`layers`, 2, rows)."""
    found, diagonals = [], []
    for block, peaks in assembly.describe(
        job, channels_last(x, net.channels_first), executor, keep
    ):
        if isinstance(net, MLP):  # its loop has spare turns
            peaks = np.concatenate([peaks[: net.depth], peaks[-1:]])
        refuse_trouble(net, x.shape[1:], peaks, block.rows.start, name)
        found.append(block)
        diagonals.append(peaks[layers])
    return found, np.concatenate(diagonals, axis=-1)
