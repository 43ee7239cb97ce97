"""How far averages over chains can be trusted. Series are (chains, draws, ...)."""

import math

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to

BATCHES = 32
_COLUMNS = 128


@in_float64
def standard_error(batch_means: Floats) -> Floats:
    """Of the grand mean of some consecutive averages a chain, from their effective number."""
    chains, batches = batch_means.shape[:2]
    columns = batch_means.reshape(chains, batches, -1)
    effective = np.concatenate(
        [
            _effective_size(pad_to(columns[..., block], chains, batches, _COLUMNS))
            for block in blocks(columns.shape[2], _COLUMNS)
        ]
    )[: columns.shape[2]].reshape(batch_means.shape[2:])
    effective = np.clip(np.nan_to_num(effective), 1, chains * batches)
    return np.sqrt(batch_means.var(axis=(0, 1), ddof=1) / effective)


def series_error(series: Floats) -> Floats:
    """The standard error of the grand mean of each column."""
    chains, draws = series.shape[:2]
    batches = math.gcd(draws, BATCHES)
    return standard_error(series.reshape(chains, batches, -1, *series.shape[2:]).mean(axis=2))


@in_float64
def mixing(series: Floats) -> tuple[float, float]:
    """The largest split R-hat and the least effective sample size, over columns that vary."""
    chains, draws, _ = series.shape
    varies = series.std(axis=(0, 1)) > 1e-7 * (1 + np.abs(series).max(axis=(0, 1)))
    if not varies.any():
        return 1.0, float(chains * draws)
    rhat = np.asarray(_rhat(series.reshape(2 * chains, draws // 2, -1))).reshape(-1)[varies]
    effective = series.var(axis=(0, 1))[varies] / series_error(series)[varies] ** 2
    return float(rhat.max()), float(effective.min())


@jax.jit
def _rhat(series: Array) -> Array:
    from blackjax.diagnostics import potential_scale_reduction  # slow to import

    return potential_scale_reduction(series)


@jax.jit
def _effective_size(series: Array) -> Array:
    from blackjax.diagnostics import effective_sample_size  # slow to import

    return effective_sample_size(series)
