"""When to stop training, by cross-validation at infinite width."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_inputs, as_targets
from widthwise.core.limits import require_memory
from widthwise.core.repeats import counted_modes, merge_repeats, row_groups
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernels
from widthwise.training.frozen import flow_gain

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
    squared_error: Floats
    held_out: Floats


def choose_time(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    time: float | None = None,
    folds: int = 5,
    seed: int = 0,
) -> TimeChoice:
    """The time at which gradient flow predicts best; or, given a `time`, how well that predicts.

    The loss is a sum over rows, so the best time barely depends on how many there are, and carries
    over from the folds to the whole table. Equal rows stay in one fold.
    """
    x = as_inputs(x)
    y = as_targets(y, len(x))
    targets = y.reshape(len(y), -1)
    distinct, means, counts = merge_repeats(x, targets)
    require_memory("Choosing the training time", len(distinct), lambda rows: 5 * rows**2)
    ntk = kernels(net, distinct).ntk
    trace = counts @ np.diag(ntk)
    times = _TIMES / (trace or 1.0) if time is None else np.array([time])

    order = np.random.default_rng(seed).permutation(len(distinct))
    fold_of = order % as_count(folds, "folds", at_least=2)
    predictions = np.zeros((len(times), *means.shape))
    for fold in np.unique(fold_of) if len(distinct) > 1 else ():
        held, kept = fold_of == fold, fold_of != fold
        eigenvalues, vectors = counted_modes(ntk[np.ix_(kept, kept)], counts[kept])
        modes = flow_gain(eigenvalues, times[:, None])[..., None] * (vectors.T @ means[kept])
        predictions[:, held] = ntk[np.ix_(held, kept)] @ vectors @ modes

    predictions = predictions[:, row_groups(x)]
    errors = np.mean((predictions - targets) ** 2, axis=1)
    # A geometric mean, so that a noisy output does not stop training for a clean one.
    totals = np.exp(np.log(errors + 1e-6 * errors.max() + 1e-300).mean(axis=1))
    best = np.argmax(totals <= _AS_GOOD * totals.min())
    return TimeChoice(float(times[best]), errors[best], predictions[best].reshape(y.shape))
