"""The infinite-width evidence of an MLP with its exact gradient, and the one maximiser.

With C = K + diag(noise) and alpha = C^-1 y, the evidence's gradient in C is
(alpha alpha^T - outputs C^-1) / 2. LAPACK gives that, and JAX pulls it back through the layers.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from widthwise.core.arrays import Floats, pad_to
from widthwise.core.blas import serial_blas
from widthwise.core.errors import OutOfRange
from widthwise.core.linalg import KernelSolver
from widthwise.networks.mlp import MLP
from widthwise.tables.fitting.tiles import TILE, Side, kernel, pull_back

MOST_ROWS = 1000  # a step then takes under a tenth of a second
_UPPER = np.triu(np.ones((TILE, TILE))) - np.eye(TILE) / 2
_PATIENCE = 4
_REACH = 6  # in a prior's deviations: nothing overflows within it

Numbers = dict[str, Any]


class Gradient(NamedTuple):
    """Of the log evidence. `log_variances` is by feature, and `noise` and `y` are by row."""

    log_variances: Floats
    weight_variance: float
    bias_variance: float
    log_scale: float
    noise: Floats
    y: Floats


def evidence_and_gradient(
    net: MLP, x: Floats, variances: Floats, y: Floats, noise: Floats
) -> tuple[float, Gradient]:
    """For `net`, but with these `variances` of the first layer's weights, one for each feature.

    The value is minus infinity where the network overflows.
    """
    side, outputs, gain = Side(x, variances), y.shape[1], net.output_scale**2
    places = itertools.combinations_with_replacement(range(len(side.parts)), 2)
    pairs = {(a, b): side.pair(a, side, b) for a, b in places}
    if not np.isfinite((upper := kernel(net, side, pairs=pairs)).sum()):
        return -math.inf, Gradient(0 * variances, 0.0, 0.0, 0.0, 0 * noise, 0 * y)
    solver = KernelSolver(upper, noise, overwrite=True)
    alpha, value, inverse = solver.solve(y), solver.log_density(y), solver.upper_inverse()
    inverse *= outputs

    # Whole matrices would spend more time in the allocator than in arithmetic.
    def pulled_back(a: int, b: int) -> Any:
        """A tile above the diagonal also stands for its mirror image."""
        rows, columns = side.parts[a], side.parts[b]
        tile = pad_to(np.dot(alpha[rows], alpha[columns].T), TILE, TILE)
        tile[: rows.stop - rows.start, : columns.stop - columns.start] -= inverse[rows, columns]
        return pull_back(net, pairs[a, b], tile * _UPPER if a == b else tile)

    by_logs, by_numbers, by_own = 0 * variances, np.zeros(2), np.zeros((len(side.parts), TILE))
    for (a, b), found in {key: pulled_back(*key) for key in pairs}.items():
        by_overlaps, by_rest = map(np.asarray, found)
        by_logs += np.einsum("af,af->f", by_overlaps @ side.scaled[b], side.scaled[a])
        by_own[a] += by_rest[:TILE]
        by_own[b] += by_rest[TILE:-2]
        by_numbers += by_rest[-2:]
    by_logs += by_own.ravel()[: len(x)] @ x**2 * variances
    by_noise = (np.sum(alpha**2, axis=1) - np.diag(inverse)) / 2
    by_scale = np.sum(alpha * y) - outputs * solver.rank - 2 * by_noise @ noise
    by_weights, by_biases = gain * by_numbers
    return value, Gradient(gain * by_logs, by_weights, by_biases, by_scale, by_noise, -alpha)


class Prior(NamedTuple):
    """A Gaussian prior on a number or an array, and the size of a natural step in it."""

    centre: Any
    deviation: float
    step: float = 1.0


# Between its small factorisations, BLAS's idle threads would spin on the cores that JAX needs.
@serial_blas()
def maximise(
    objective: Callable[[Numbers], tuple[float, Numbers]],
    priors: dict[str, Prior],
    slack: float,
    evaluations: int = 60,
) -> Numbers:
    """The mode of `objective`, which gives a value and its gradient by name, plus the priors.

    L-BFGS starts from the priors' centres, and stops once its last steps gain less than `slack`.
    """
    sizes = [np.size(prior.centre) for prior in priors.values()]
    centre = np.hstack([prior.centre for prior in priors.values()])
    deviation, step = np.repeat([prior[1:] for prior in priors.values()], sizes, axis=0).T
    limit = _REACH * deviation / step
    losses: list[float] = []
    progress: list[float] = []

    def named(steps: Floats) -> Numbers:
        parts = np.split(centre + step * np.clip(steps, -limit, limit), np.cumsum(sizes)[:-1])
        return {
            name: part if np.ndim(prior.centre) else float(part[0])
            for (name, prior), part in zip(priors.items(), parts, strict=True)
        }

    def loss(steps: Floats) -> tuple[float, Floats]:
        value, slopes = objective(named(steps))
        # With bounds of its own, L-BFGS-B would take the whole gradient for its first step.
        gradient = np.hstack([slopes[name] for name in priors]) * (np.abs(steps) < limit)
        if not np.isfinite(value + gradient.sum()):
            if not losses:
                raise OutOfRange("The network overflows on these rows: use a shallower one.")
            return losses[0] + 1, 0 * steps  # the line search backs off from a finite value
        departure = step * steps / deviation
        losses.append(departure @ departure / 2 - value)
        return losses[-1], step * (departure / deviation - gradient)

    def watch(_: Floats) -> None:
        progress.append(min(losses))
        if len(progress) > _PATIENCE and progress[-1 - _PATIENCE] - progress[-1] < slack:
            raise StopIteration

    options = {"maxfun": evaluations - 1, "maxcor": 30, "ftol": 1e-10, "gtol": 1e-3}
    found = minimize(loss, 0 * centre, jac=True, method="L-BFGS-B", callback=watch, options=options)
    return named(found.x)
