"""Results, errors, input checks, limits, linear solves and one-dimensional quadrature."""
