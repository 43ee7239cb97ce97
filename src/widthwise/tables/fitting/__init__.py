"""From a raw table to a fitted model, for the command and the estimators."""
