"""How the command and the estimators choose their settings, for use on any data."""

from widthwise.tables.fitting.training_time import choose_time
from widthwise.tables.fitting.tuning import tune

__all__ = ["choose_time", "tune"]
