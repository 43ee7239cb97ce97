"""A rough run of the real training, which shows how far a formula is from it.

Each long step follows the frozen NTK, with the real residual and the real gradients at its centre.
So it is exact for a linear model, and sees corners and large moves that no series does.
"""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.networks.algorithms import DirectOptimization, GradientDescent
from widthwise.training.single.intervals import intervals
from widthwise.training.single.problem import SingleProblem

PER_OCTAVE = 2
_CHORDS = 8
# A residual outside the NTK's span stays for ever only if the model is linear; this finds out.
_PATIENCE_OUTSIDE = 1e4


@np.errstate(all="ignore")
def rehearsed(problem: SingleProblem) -> Floats:
    """The move of the parameters; not finite if the NTK changes too much for such steps."""
    (rates, vectors), algorithm, move = problem.modes, problem.algorithm, problem.origin
    for _ in range(_CHORDS if isinstance(algorithm, DirectOptimization) else 0):
        move = move + problem.pulled(vectors @ (problem.residual_at(move) @ vectors / rates))
    outside = len(rates) < len(vectors)
    patience = _PATIENCE_OUTSIDE if outside else 1.0
    for length, gain, relaxation, centre in intervals(rates, algorithm, PER_OCTAVE, patience):
        residual = problem.residual_at(move)
        if not np.linalg.norm(residual) <= 100 * np.linalg.norm(problem.residual):
            return move * np.nan
        amplitudes = residual @ vectors
        force = vectors @ (gain * amplitudes)
        if outside:
            force += length * (problem.counts * residual - vectors @ amplitudes)
        move = move + problem.pulled(force, move + centre * problem.pulled(force))
        miss = problem.residual_at(move) @ vectors - (1 - rates * gain) * amplitudes
        move = move + problem.pulled(vectors @ (relaxation * miss))
    if isinstance(algorithm, GradientDescent):  # long steps would pass over its oscillation
        stiffness = np.sum(problem.pulled(vectors[:, -1], move) ** 2)
        return move if algorithm.rate * stiffness < 2 else move * np.nan
    return move
