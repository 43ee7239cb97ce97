"""The Bayesian posterior and its evidence."""
