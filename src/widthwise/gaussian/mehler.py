"""Mehler's series: <f(z_a) g(z_b)> = sum_n f_n g_n c^n, in the correlation c.

f_n is the n-th normalised Hermite coefficient of f(sqrt(var_a) u). Coefficients cost one pass over
the rows, and an entry is then a polynomial, extended until its tail is negligible.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

CHUNK = 16


class Expansion(NamedTuple):
    """The coefficients of a function at each row, produced `CHUNK` at a time.

    `advance(chunk, state)` returns the next state, the coefficients (CHUNK, *rows), and a bound on
    the norm of all later ones, relative to the function's own.
    """

    state: Any
    advance: Callable[[Array, Any], tuple[Any, Array, Array]]


def expansion(values: Array, nodes: Array, weights: Array) -> Expansion:
    """Coefficients of the function with these values at the nodes; Parseval gives the tail.

    The nodes, along the last axis, are either shared by all rows or each row's own.
    """
    energy = jnp.vecdot(values**2, weights)

    def next_hermite(last_two: tuple[Array, Array], n: Array) -> tuple[tuple, Array]:
        previous, current = last_two
        following = (nodes * current - jnp.sqrt(n) * previous) * jax.lax.rsqrt(n + 1)
        return (current, following), current if nodes.ndim == 1 else (current * values).sum(-1)

    def advance(chunk: Array, state: tuple) -> tuple[tuple, Array, Array]:
        last_two, remaining = state
        degrees = (CHUNK * chunk + jnp.arange(CHUNK)).astype(nodes.dtype)
        last_two, found = jax.lax.scan(next_hermite, last_two, degrees)
        coefficients = jnp.tensordot(found, values, (1, -1)) if nodes.ndim == 1 else found
        remaining -= (coefficients**2).sum(axis=0)
        tail = jnp.sqrt(jnp.abs(remaining) / jnp.where(energy > 0, energy, 1.0))
        return (last_two, remaining), coefficients, tail

    return Expansion(((jnp.zeros_like(weights), weights), energy), advance)


def sum_series(
    a: Expansion, b: Expansion, first: Array, ratio: Array, tolerance: float, max_terms: int
) -> tuple[Array, Array]:
    """sum_m a_m b_m first ratio^m, and which entries had not converged after `max_terms`."""

    def add_chunk(carry: tuple) -> tuple:
        chunk, state_a, state_b, total, power, _ = carry
        state_a, terms_a, tail_a = a.advance(chunk, state_a)
        state_b, terms_b, tail_b = b.advance(chunk, state_b)
        polynomial = terms_a[-1] * terms_b[-1]
        for m in reversed(range(CHUNK - 1)):
            polynomial = polynomial * ratio + terms_a[m] * terms_b[m]
        later = power * ratio**CHUNK
        # By Cauchy-Schwarz, so a pair needs only as many terms as its smoother row.
        unfinished = jnp.abs(later) * (tail_a * tail_b) > tolerance
        return chunk + 1, state_a, state_b, total + power * polynomial, later, unfinished

    def goes_on(carry: tuple) -> Array:
        return (carry[0] < max_terms // CHUNK) & carry[-1].any()

    start = (0, a.state, b.state, jnp.zeros_like(ratio), first, jnp.ones(ratio.shape, bool))
    *_, total, _, unfinished = jax.lax.while_loop(goes_on, add_chunk, start)
    return total, unfinished
