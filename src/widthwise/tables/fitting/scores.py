"""How well predictions with error bars match what was observed."""

import numpy as np

from widthwise.core.arrays import Floats, root_mean_square

Z95 = 1.959963984540054


def regression_scores(observed: Floats, mean: Floats, std: Floats) -> dict[str, Floats]:
    """For each output, the error and the share of rows inside their 95% interval."""
    errors, rounding = observed - mean, 1e-9 * np.abs(observed).max(axis=0)
    return {
        "rmse": root_mean_square(errors, axis=0),
        "coverage": np.mean(np.abs(errors) <= Z95 * std + rounding, axis=0),
    }


def log_density(observed: Floats, mean: Floats, std: Floats) -> Floats:
    """For each output, the mean log predictive density."""
    return -np.mean(((observed - mean) / std) ** 2 + np.log(2 * np.pi * std**2), axis=0) / 2
