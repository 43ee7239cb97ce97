"""One trained network as a series in its initial residual: the frozen NTK, and the next terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.limits import require_memory
from widthwise.core.tiles import in_tiles
from widthwise.networks.algorithms import DirectOptimization
from widthwise.training.frozen import gains
from widthwise.training.projectors import projectors, unfitted_share
from widthwise.training.single import jets
from widthwise.training.single.intervals import intervals
from widthwise.training.single.problem import SingleProblem

TERMS = ("initial", "NTK", "dNTK", "ddNTK-I", "ddNTK-II")
# The projectors are exact, but take modes^2 passes. Past this, integrating over time is cheaper.
_MOST_PROJECTED = 24
PER_OCTAVE = 8  # intervals of that integral: it is then within 1% of the projectors' terms


class Series(NamedTuple):
    """`function(start, x, *moves)` gives the first few of the `TERMS`."""

    start: jets.Start
    function: Callable
    moves: tuple[Floats, ...]
    expansion_parameter: float = 0.0

    def terms(self, x: Floats) -> Floats:
        """(terms, rows, outputs)."""

        def of_tile(rows: Floats) -> Floats:
            found = np.asarray(self.function(self.start, rows, *self.moves))
            return found.reshape(len(found), len(rows), -1)

        return in_tiles(of_tile, x, axis=1, row_size=jets.row_size(x))


def linear(problem: SingleProblem) -> Series:
    """The network linearised in its parameters."""
    return Series(problem.start, jets.linear_terms, (_linear_move(problem),))


def first_order(problem: SingleProblem) -> Series:
    """With the dNTK's and the ddNTKs' terms.

    Its expansion parameter is their size on the training rows, before the NTK makes up for them,
    over that of the initial residual.
    """
    rates, vectors = problem.modes
    first, residual = _linear_move(problem), problem.residual @ vectors
    direct = isinstance(problem.algorithm, DirectOptimization)
    if direct or (len(rates) <= _MOST_PROJECTED and not unfitted_share(problem.algorithm, rates)):
        turns = np.zeros((3, len(first))) if direct else _projected(problem)
        excess = _excess(problem, first, turns)
        forces = -excess / rates
    else:
        turns, excess, forces = _integrated(problem)
    # The NTK takes back, by a further move, what the later terms add on the training rows.
    moves = np.vstack([first, turns + [problem.pulled(vectors @ force) for force in forces]])
    size = float(np.linalg.norm(excess) / (np.linalg.norm(residual) or 1.0))
    return Series(problem.start, jets.terms, (moves, first, turns[0]), size)


def _linear_move(problem: SingleProblem) -> Floats:
    rates, vectors = problem.modes
    return problem.pulled(
        vectors @ (gains(rates, problem.algorithm) * (problem.residual @ vectors))
    )


def _excess(problem: SingleProblem, first: Floats, turns: Floats) -> Floats:
    """What the last three terms add to each mode."""
    moves = np.vstack([first, turns]), first, turns[0]
    terms = Series(problem.start, jets.terms, moves).terms(problem.inputs)
    return terms[2:].reshape(3, -1) @ problem.modes[1]


def _projected(problem: SingleProblem) -> Floats:
    """The moves that come from the turning of the gradients, at the end of training."""
    start, (rates, vectors) = problem.start, problem.modes
    require_memory("The formula", len(rates), lambda modes: 4 * modes * start.size, "modes")
    g = np.array([problem.pulled(vector) for vector in vectors.T])
    z = projectors(rates, problem.algorithm)
    return np.asarray(
        jets.moves(start, problem.inputs, vectors.T, g, problem.residual @ vectors, z)
    )


def _integrated(problem: SingleProblem) -> tuple[Floats, Floats, Floats]:
    """The same moves at any time, their `_excess`, and the NTK's answer to it so far."""
    rates, vectors = problem.modes
    residual, first = problem.residual @ vectors, problem.origin
    turns, excess, forces = np.zeros((3, len(first))), *np.zeros((2, 3, len(rates)))
    for _, gain, relaxation, centre in intervals(rates, problem.algorithm, PER_OCTAVE):
        force, kept = vectors @ (gain * residual), 1 - rates * gain
        move = problem.pulled(force)
        at = first + centre * move, turns[0], centre
        turns = turns + np.asarray(jets.turns(problem.start, problem.inputs, force, *at))
        first, residual, before = first + move, kept * residual, excess
        excess = _excess(problem, first, turns)
        forces = kept * forces - gain * before - relaxation * (excess - before)
    return turns, excess, forces
