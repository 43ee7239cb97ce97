"""One-dimensional quadrature: every grid for a mean over a normal variable is made here."""

import functools
import math
from typing import Any

import numpy as np

from widthwise.core.arrays import Floats

_REACH = 12.0
# One panel of this many points integrates z^2 times the normal density from 0 to here, to 1e-10.
_PANEL_POINTS, PANEL_REACH = 18, 8.0


@functools.cache
def normal_grid(degree: int) -> tuple[Floats, Floats]:
    """Nodes z and weights w with E f(z) = w @ f(z) for a standard normal z.

    The nodes are evenly spaced: for analytic f that converges geometrically, and it resolves a
    steep activation with far fewer nodes than Gauss-Hermite, which spends most in the tails.
    There are enough for f to hold a Hermite polynomial of this degree, which has sqrt(degree)
    radians of wave in each unit.
    """
    nodes = np.linspace(-_REACH, _REACH, 129 + 8 * math.isqrt(degree))
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def normal_panels(cuts: Any, panels: int = 96, reach: float = _REACH) -> tuple[Any, Any]:
    """As `normal_grid`, for an f with kinks: even panels, which are split again at `cuts`.

    `cuts` is a NumPy or JAX array. Each of its rows, along the last axis, gets a rule of its own.
    """
    xp = cuts.__array_namespace__()
    even = xp.asarray(np.linspace(-reach, reach, panels + 1), cuts.dtype)
    even = xp.broadcast_to(even, (*cuts.shape[:-1], panels + 1))
    edges = xp.sort(xp.concatenate([even, xp.clip(cuts, -reach, reach)], axis=-1))
    rule = normal_panel(edges[..., :-1], edges[..., 1:])
    nodes, weights = (xp.moveaxis(part, 0, -1).reshape(*cuts.shape[:-1], -1) for part in rule)
    return nodes, weights


def normal_panel(start: Any, stop: Any) -> tuple[Any, Any]:
    """Nodes and weights for a standard normal variable between bounds, along a new first axis."""
    xp = start.__array_namespace__()
    rule = np.reshape(legendre_rule(_PANEL_POINTS, 0, 1), (2, -1) + (1,) * start.ndim)
    shares, weights = xp.asarray(rule, start.dtype)
    nodes = start + (stop - start) * shares
    return nodes, (stop - start) * weights * xp.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi)


def legendre_rule(points: int, start: Any, stop: Any) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights on [start, stop]."""
    nodes, weights = _legendre(points)
    half = (stop - start) / 2
    return start + half * (nodes + 1), half * weights


_legendre = functools.cache(np.polynomial.legendre.leggauss)
