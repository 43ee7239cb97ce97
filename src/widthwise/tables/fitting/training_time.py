"""When to stop training, by cross-validation at infinite width."""

from typing import Annotated, NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.limits import require_memory
from widthwise.core.repeats import DistinctRows
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernels
from widthwise.tables.fitting.copies import Observations
from widthwise.training.frozen import Modes, flow_gain

# In units of 1 / the NTK's trace: from hardly begun to as far as float64 can follow.
_TIMES = np.geomspace(1e-1, 1e9, 61)
# Of the times whose error is this close to the least, the earliest wins: networks have moved less
# by then, so the 1/width formula is better and cheaper.
_AS_GOOD = 1.01


class TimeChoice(NamedTuple):
    """A training time, and how well it predicted rows that were held out.

    Attributes:
        time: For `GradientFlow`.
        squared_error: The mean squared error of `held_out`, one for each output.
        held_out: Each row's mean prediction from the other folds, shaped like the targets.
    """

    time: float
    squared_error: Annotated[Floats, "outputs"]
    held_out: Annotated[Floats, "rows *outputs"]


def cross_validate(
    net: MLP,
    rows: Observations,
    time: float | None,
    folds: int = 5,
    *,
    votes: Floats | None = None,
    scatter: Floats | float = 0.0,
) -> tuple[TimeChoice, Floats]:
    """The choice for shuffled rows, and the ensemble's variance at each when it is held out.

    A row's observations are dealt out over the folds. `scatter` is error that no time removes.
    """
    size, votes = len(rows.x), np.minimum(rows.weights, rows.counts) if votes is None else votes
    require_memory("Choosing the training time", size, lambda rows: 7 * rows**2)
    nngp, ntk = kernels(net, rows.x)
    trace = rows.weights @ np.diag(ntk)
    times = _TIMES / (trace or 1.0) if time is None else np.array([time])

    means, variances = np.zeros((len(times), *rows.y.shape)), np.diag(nngp).copy()
    ensembles = []
    for fold in range(min(folds, size)):
        turn = (fold - np.arange(size)) % folds
        weights = rows.weights * (1 - np.ceil((rows.counts - turn) / folds) / rows.counts)
        held, kept = turn == 0, weights > 0
        if kept.any():
            among, across = np.ix_(kept, kept), np.ix_(kept, held)
            known = DistinctRows(rows.x[kept], rows.y[kept], weights[kept])
            modes = Modes(known, nngp[among], ntk[among])
            amplitudes = modes.amplitudes(nngp[across], ntk[across])
            gains = flow_gain(modes.rates, times[:, None])
            means[:, held] = amplitudes.ntk.T @ (gains[..., None] * modes.targets.T)
            ensembles.append((held, modes, gains, amplitudes))

    errors = np.average((means - rows.y) ** 2, axis=1, weights=votes) + scatter
    # A geometric mean, so that a noisy output does not stop training for a clean one.
    totals = np.exp(np.log(errors + 1e-6 * errors.max() + 1e-300).mean(axis=1))
    best = np.argmax(totals <= _AS_GOOD * totals.min())
    for held, modes, gains, amplitudes in ensembles:
        variances[held] = modes.moments(gains[best], amplitudes).variance(variances[held])
    return TimeChoice(float(times[best]), errors[best], means[best]), np.maximum(variances, 0.0)
