"""Share a kernel's blocks among cores or machines, and put them together."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.executors import run_tiles, stop_if_abandoned
from widthwise.prior import tiles
from widthwise.prior.steps import Steps, entries

# Past this, tasks take the notes on their rows anew, so that memory does not grow with the rows.
KEPT_FLOATS = 2**25
# A task is about half a second's work at most, unless it has to take its own notes.
_TASK_ENTRIES = 1e8
_MOST_TASK_BLOCKS = 8  # on each side, which bounds what a task receives and returns


class Block(NamedTuple):
    """A run of rows, and what pairs need to know of them, if that was kept."""

    rows: slice
    x: Floats
    side: tiles.Side | None


class Job(NamedTuple):
    """`kernels(steps, a, b, part of a)` between two blocks, in `floats` of memory."""

    steps: Steps
    tiling: tiles.Tiling
    floats: float
    kernels: Callable[..., list[Array]]


class _Piece(NamedTuple):
    """A `part` of block a's rows against block b. If `turned`, a is of the columns."""

    a: Block
    b: Block
    part: slice
    turned: bool


def describe(
    job: Job, x: Floats, executor: Executor | None, keep: bool
) -> Iterator[tuple[Block, Floats]]:
    """The blocks of `x`, each with its (checkpoints + 1, 2, rows) peaks and output diagonals."""
    spans, kept = blocks(len(x), job.tiling.side), 0
    work = functools.partial(_described, job, keep and executor is None)
    found = run_tiles(work, [x[rows] for rows in spans], executor, "Rows", job.floats)
    for rows, (side, peaks) in zip(spans, found, strict=True):
        kept += sum(leaf.size for leaf in jax.tree.leaves(side))
        yield Block(rows, x[rows], side if kept <= KEPT_FLOATS else None), peaks


def fill(
    job: Job, rows: list[Block], columns: list[Block], out: Floats, executor: Executor | None
) -> None:
    """Write the kernels into `out`. If `rows` is `columns`, one triangle is mirrored."""
    symmetric = rows is columns

    def store(task: list[_Piece], found: list[list[Floats]]) -> None:
        for (a, b, part, turned), kernels in zip(task, found, strict=True):
            for kernel, values in zip(out, kernels, strict=True):
                if not turned or symmetric:
                    kernel[a.rows, b.rows][part] = values
                if (turned or symmetric) and a is not b:
                    kernel[b.rows, a.rows][:, part] = values.T

    tasks, work = list(_tasks(job, rows, columns)), functools.partial(_computed, job)
    if executor is None:  # each core also stores its own
        list(run_tiles(lambda task: store(task, work(task)), tasks, None, "Kernel", job.floats))
    else:
        for task, found in zip(
            tasks, run_tiles(work, tasks, executor, "Kernel", job.floats), strict=True
        ):
            store(task, found)
    for block in rows if symmetric else ():
        for square in out[:, block.rows, block.rows]:
            close = square.copy()  # transposes quickly
            np.maximum(close, close.T, out=square)  # they differ in rounding


def _tasks(job: Job, rows: list[Block], columns: list[Block]) -> Iterator[list[_Piece]]:
    """Blocks whose notes were kept are shared out in parts; others in groups that share notes."""
    (side, strip), pairs = job.tiling, _TASK_ENTRIES / entries(job.steps)
    if rows[-1].side and columns[-1].side:
        group, part = 1, strip * math.ceil(pairs / side / strip)
    else:
        group, part = min(math.ceil(math.sqrt(pairs) / side), _MOST_TASK_BLOCKS), side
    for down, across in itertools.product(blocks(len(rows), group), blocks(len(columns), group)):
        pieces = []
        for a, b in itertools.product(rows[down], columns[across]):
            if rows is not columns or a.rows.start <= b.rows.start:
                turned = len(b.x) < len(a.x)  # only the first side's padding is free
                a, b = (b, a) if turned else (a, b)
                pieces += [_Piece(a, b, each, turned) for each in blocks(len(a.x), part)]
        yield from (pieces[each] for each in blocks(len(pieces), group**2))


@in_float64
def _described(job: Job, keep: bool, x: Floats) -> tuple[tiles.Side | None, Floats]:
    side, peaks = tiles.describe(job.steps, x, job.tiling.side)
    with_output = np.concatenate([peaks, np.array(side.diagonal)[None]])
    return side if keep else None, with_output[:, :, 0, : len(x)]


@in_float64
def _computed(job: Job, task: list[_Piece]) -> list[list[Floats]]:
    sides: dict[int, tiles.Side] = {}
    found = []
    for a, b, part, _ in task:
        stop_if_abandoned()
        for block in a, b:
            if id(block) not in sides:
                sides[id(block)] = (
                    block.side or tiles.describe(job.steps, block.x, job.tiling.side)[0]
                )
        kernels = job.kernels(job.steps, sides[id(a)], sides[id(b)], part)
        found.append([np.asarray(each)[part, : len(b.x)] for each in kernels])
    return found
