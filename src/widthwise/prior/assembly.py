"""Share a kernel's blocks among cores or machines, and put them together."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.executors import run_tasks, stop_if_abandoned
from widthwise.prior import tiles
from widthwise.prior.steps import Steps, entries

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

# Past this, tasks take the notes on their rows anew, so that memory does not grow with the rows.
KEPT_FLOATS = 2**25
# A task that takes its own notes is worth 0.1 s, and has at most so many blocks a side.
_TASK_ENTRIES, _TASK_BLOCKS = 5e7, 8


class Block(NamedTuple):
    """A run of rows, and what pairs need to know of them, if that was kept."""

    rows: slice
    x: Floats
    side: tiles.Side | None


class Job(NamedTuple):
    """`kernels(steps, a, b, rows of a)` between blocks of `side` rows, in `floats` of memory."""

    steps: Steps
    side: int
    floats: float
    kernels: Callable[..., list[Array]]


def describe(
    job: Job, x: Floats, executor: Executor | None, keep: bool
) -> Iterator[tuple[Block, Floats]]:
    """The blocks of `x`, each with its (checkpoints + 1, 2, rows) peaks and output diagonals."""
    spans, kept = blocks(len(x), job.side), 0
    work = functools.partial(_described, job, keep and executor is None)
    found = _run(work, [x[rows] for rows in spans], executor, "Rows", job.floats)
    for rows, (side, peaks) in zip(spans, found, strict=True):
        kept += sum(leaf.size for leaf in jax.tree.leaves(side))
        yield Block(rows, x[rows], side if kept <= KEPT_FLOATS else None), peaks


def fill(
    job: Job, rows: list[Block], columns: list[Block], out: Floats, executor: Executor | None
) -> None:
    """Write the kernels into `out`. If `rows` is `columns`, one triangle is mirrored."""
    symmetric = rows is columns

    def store(pieces: list[tuple[slice, slice, list[Floats]]]) -> None:
        for down, across, kernels in pieces:
            for kernel, values in zip(out, kernels, strict=True):
                if symmetric and down == across:
                    values = np.maximum(values, values.T)  # they differ in rounding
                elif symmetric:
                    kernel[across, down] = values.T
                kernel[down, across] = values

    size = 1 if rows[-1].side and columns[-1].side else _blocks_per_task(job)
    groups = itertools.product(blocks(len(rows), size), blocks(len(columns), size))
    tasks = [(rows[a], columns[b]) for a, b in groups if not symmetric or a.start <= b.start]
    work = functools.partial(_pieces, job, symmetric)
    if executor is None:  # each core also stores its own
        list(_run(lambda task: store(work(task)), tasks, None, "Kernel", job.floats))
    else:
        for pieces in _run(work, tasks, executor, "Kernel", job.floats):
            store(pieces)


def _blocks_per_task(job: Job) -> int:
    wanted = math.sqrt(_TASK_ENTRIES / entries(job.steps)) / job.side
    return min(max(math.ceil(wanted), 2), _TASK_BLOCKS)


def _run(
    work: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    executor: Executor | None,
    description: str,
    floats: float,
) -> Iterator[_Result]:
    if len(tasks) == 1 and executor is None:
        return map(work, tasks)
    return run_tasks(work, tasks, executor, description, floats)


@in_float64
def _described(job: Job, keep: bool, x: Floats) -> tuple[tiles.Side | None, Floats]:
    side, peaks = tiles.describe(job.steps, x, job.side)
    with_output = np.concatenate([peaks, np.array(side.diagonal)[None]])
    return side if keep else None, with_output[:, :, 0, : len(x)]


@in_float64
def _pieces(
    job: Job, symmetric: bool, task: tuple[list[Block], list[Block]]
) -> list[tuple[slice, slice, list[Floats]]]:
    sides: dict[tuple[int, bool], tiles.Side] = {}

    def side_of(block: Block, of_columns: bool) -> tiles.Side:
        if (key := (block.rows.start, of_columns and not symmetric)) not in sides:
            sides[key] = block.side or tiles.describe(job.steps, block.x, job.side)[0]
        return sides[key]

    pieces = []
    for a, b in itertools.product(*task):
        if not symmetric or a.rows.start <= b.rows.start:
            stop_if_abandoned()
            turned = len(b.x) < len(a.x)  # only the first side's padding is free
            pair = side_of(a, False), side_of(b, True)
            kernels = job.kernels(job.steps, *pair[:: -1 if turned else 1], min(len(a.x), len(b.x)))
            values = (np.asarray(each).T if turned else np.asarray(each) for each in kernels)
            pieces.append((a.rows, b.rows, [each[: len(a.x), : len(b.x)] for each in values]))
    return pieces
