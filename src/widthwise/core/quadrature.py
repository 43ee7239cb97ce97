"""One-dimensional quadrature."""

import functools

import numpy as np

from widthwise.core.arrays import Floats

_REACH = 12.0


@functools.cache
def normal_grid(points: int = 513) -> tuple[Floats, Floats]:
    """Nodes z and weights w with E f(z) = w @ f(z) for a standard normal z.

    The nodes are evenly spaced: for analytic f that converges geometrically, and it resolves a
    steep activation with far fewer nodes than Gauss-Hermite, which spends most in the tails.
    """
    nodes = np.linspace(-_REACH, _REACH, points)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def legendre_rule(points: int, start: float, stop: float) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights on [start, stop]."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    half = (stop - start) / 2
    return start + half * (nodes + 1), half * weights
