"""Checks against real networks that take too long for the tests. `make validate` runs them all."""
