"""Room for statistical tests, bought with more draws and not with a looser bound."""

from types import SimpleNamespace

import numpy as np


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def averaged(runs):
    """The average of independent runs' figures, with the standard errors of a single run.

    A bound in its own standard errors fails by chance however large a sample is. Held to the errors
    of one run, the average of n has sqrt(n) times the room, and any bias shows as before.
    """
    runs, figures = list(runs), {}
    for name in ("mean", "variance", "log_evidence", "covariance"):
        if getattr(runs[0], name, None) is not None:
            figures[name] = np.mean([getattr(run, name) for run in runs], axis=0)
        if hasattr(runs[0], error := f"{name}_se"):
            figures[error] = np.sqrt(np.mean([getattr(run, error) ** 2 for run in runs], axis=0))
    return SimpleNamespace(**figures)


def spread_over_errors(runs, moment):
    """The spread of independent predictions, over the standard error that they state."""
    spread = np.std([getattr(run, moment) for run in runs], axis=0, ddof=1)
    return rms(spread) / rms([getattr(run, f"{moment}_se") for run in runs])
