"""When to stop training, for any data."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.checks import as_count, as_inputs, as_targets
from widthwise.core.repeats import merge_repeats, row_groups
from widthwise.networks.mlp import MLP
from widthwise.tables.fitting.copies import Observations
from widthwise.tables.fitting.training_time import TimeChoice, cross_validate


def choose_time(
    net: MLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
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
    targets, groups = y.reshape(len(y), -1), row_groups(x)
    distinct, means, counts = merge_repeats(x, targets)
    order = np.random.default_rng(seed).permutation(len(distinct))
    rows = Observations(distinct, means, counts, *np.ones((2, len(distinct)))).take(order)
    scatter = np.mean((targets - means[groups]) ** 2, axis=0)
    folds = as_count(folds, "folds", at_least=2)
    choice, _ = cross_validate(net, rows, time, folds, votes=rows.weights, scatter=scatter)
    return choice._replace(held_out=choice.held_out[np.argsort(order)][groups].reshape(y.shape))
