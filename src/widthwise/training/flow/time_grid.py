"""The nodes in time on which neurons follow gradient flow at infinite width."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from widthwise.core.arrays import Floats
from widthwise.training.frozen import Modes, flow_gain

# After this many of its own time constants, even the slowest mode has converged.
_CONVERGED = 20.0
_FINE_STEPS = 200


class TimeGrid(NamedTuple):
    """Collocation in time. A function of time is held by its values at a few nodes.

    The answer is read at given times. It needs the network's output only at the "late" nodes: the
    last one if training has converged, else all.

    Attributes:
        integrate, differentiate: (nodes, nodes), for functions whose integral starts at 0.
        read: (times, nodes), interpolates such an integral.
        gains, read_gains: (nodes or times, modes), the integral of a residual that starts at 1.
        feedback, read_feedback: (late nodes or times, late nodes, modes), how the residual's
            integral responds to something added to the output: -int exp(-rate (t - s)) added(s) ds.
    """

    integrate: Floats
    differentiate: Floats
    read: Floats
    gains: Floats
    read_gains: Floats
    feedback: Floats
    read_feedback: Floats


def decay_span(modes: Modes, time: float) -> float:
    """How many time constants of the fastest mode go by before `time`, or before all is still."""
    return float(modes.rates.max(initial=0.0) * min(time, _settling_time(modes)))


def time_grid(modes: Modes, times: Floats) -> TimeGrid:
    """Radau nodes up to the last of `times`, spread along the path that the parameters travel.

    The residual's integral is exact at the nodes, so only the path's curvature needs resolving, and
    few nodes give the correction to a few percent.
    """
    converged = times.min() >= _settling_time(modes)
    times = np.minimum(times, _settling_time(modes))
    span = decay_span(modes, times.max())
    nodes = 3 + round(np.log10(1 + span) * (0.75 if converged else 1.0)) + 3 * (len(times) > 1)
    fine, progress = _progress(modes, times.max(), span)

    roots = np.append(roots_jacobi(nodes - 1, 1, 0)[0], 1.0)
    lagrange = np.linalg.inv(legendre.legvander(roots, nodes - 1))
    integrals = legendre.legint(lagrange, lbnd=-1)
    integrate = np.asarray(legendre.legvander(roots, nodes) @ integrals, np.float64)
    differentiate = np.linalg.inv(integrate).astype(np.float64)
    node_times = np.interp(roots, progress, fine)

    def feedback(time: float) -> Floats:
        """Exact in the exponential, on steps that crowd towards both ends."""
        steps = np.union1d(np.minimum(fine, time), time * (1 - np.geomspace(1e-6, 1, 60)))
        middles = np.interp((steps[1:] + steps[:-1]) / 2, fine, progress)
        weights = np.diff(flow_gain(modes.rates, time - steps[:, None]), axis=0)
        return (legendre.legvander(middles, nodes - 1) @ lagrange).T @ weights

    gains, read_gains = (flow_gain(modes.rates, t[:, None]) for t in (node_times, times))
    read = legendre.legvander(np.interp(times, fine, progress), nodes) @ integrals @ differentiate
    if converged:
        read, responses = (
            np.eye(nodes)[[-1] * len(times)],
            (-gains[-1:, None], -read_gains[:, None]),
        )
    else:
        responses = (np.array([*map(feedback, node_times)]), np.array([*map(feedback, times)]))
    return TimeGrid(integrate, differentiate, read, gains, read_gains, *responses)


def _settling_time(modes: Modes) -> float:
    """The time from which nothing moves any more."""
    return _CONVERGED / modes.rates[0] if modes.rates.size else 0.0


def _progress(modes: Modes, end: float, span: float) -> tuple[Floats, Floats]:
    """Times from 0 to `end`, and a coordinate from -1 to 1: the distance travelled, and log time.

    Distance alone would skip early modes that move little, but curve the path.
    """
    ticks = np.linspace(0, 1, _FINE_STEPS)
    stretch = np.log1p(max(span, 1e-3))
    fine = end * np.expm1(stretch * ticks) / np.expm1(stretch)
    steps = np.diff(flow_gain(modes.rates, fine[:, None]), axis=0)
    distance = np.cumsum([0, *np.sqrt(steps**2 @ (modes.rates * modes.energies))])
    progress = ticks + (distance / distance[-1] if distance[-1] > 0 else 0)
    return fine, 2 * progress / progress[-1] - 1
