"""How far averages over chains can be trusted. Series are (chains, draws, ...)."""

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to

BATCHES = 32
_COLUMNS = 128


@in_float64
def standard_error(batch_means: Floats) -> Floats:
    """Of the grand mean of `BATCHES` consecutive averages a chain, from their effective number."""
    chains = len(batch_means)
    columns = batch_means.reshape(chains, BATCHES, -1)
    effective = np.concatenate(
        [
            _effective_size(pad_to(columns[..., block], chains, BATCHES, _COLUMNS))
            for block in blocks(columns.shape[2], _COLUMNS)
        ]
    )[: columns.shape[2]].reshape(batch_means.shape[2:])
    effective = np.clip(np.nan_to_num(effective), 1, chains * BATCHES)
    return np.sqrt(batch_means.var(axis=(0, 1), ddof=1) / effective)


def mixing(series: Floats) -> tuple[float, float]:
    """The largest split R-hat and the least effective sample size, over columns that vary."""
    chains, draws, _ = series.shape
    series = series[..., series.std(axis=(0, 1)) > 1e-7 * (1 + np.abs(series).max(axis=(0, 1)))]
    if not series.size:
        return 1.0, float(chains * draws)
    halves = series.reshape(2 * chains, draws // 2, -1)
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    pooled = within * (1 - 2 / draws) + halves.mean(axis=1).var(axis=0, ddof=1)
    error = standard_error(series.reshape(chains, BATCHES, draws // BATCHES, -1).mean(axis=2))
    with np.errstate(divide="ignore"):
        return float(np.sqrt(pooled / within).max()), float((pooled / error**2).min())


@jax.jit
def _effective_size(series: Array) -> Array:
    from blackjax.diagnostics import effective_sample_size  # slow to import

    return effective_sample_size(series)
