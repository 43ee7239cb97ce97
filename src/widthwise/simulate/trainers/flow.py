"""Gradient flow, in steps that grow geometrically however stiff the problem is.

With the Jacobian J frozen, and H = J J^T, the flow from a residual r has the exact solution

    move(t) = J^T (1 - exp(-t H)) / H r.

A step takes J at its own midpoint, which it predicts with the previous step's J. That is of second
order, stable at any step size, and exact for a network that is linear in its parameters.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular
from numpy.polynomial import chebyshev

from widthwise.core.arrays import Floats
from widthwise.networks.activations import Activation
from widthwise.simulate.layers import Layers, Tangent, length, moved, pull, tangent, tangent_kernel
from widthwise.simulate.trainers.course import (
    Course,
    Run,
    Status,
    choose,
    residual,
    status_of,
    strains_float32,
)

_POLE = 0.125
_LARGEST_INVERTED = 256
_MOST_GROWTH = 4.0
# By bytes a number: the longest step, in units of 1 / trace(H), that rounding does not spoil; the
# degree of the series for the exponential; and the relative size of what counts as nothing.
_LONGEST_STEP = {4: 3e5, 8: 1e10}
_DEGREE = {4: 8, 8: 18}
_NEGLIGIBLE = {4: 1e-3, 8: 1e-5}

_State = tuple[Run, Array, Tangent, Array, Array]


def advance_flow(phi: Activation, course: Course, run: Run, steps: Array) -> Run:
    """Try at most `steps` more steps."""
    size = course.x.dtype.itemsize

    def linearise(layers: Layers) -> tuple[Tangent, Array]:
        jacobian = tangent(phi, course.scales, layers, course.x, course.weights)
        return jacobian, tangent_kernel(course.scales, jacobian, jacobian)

    def unfinished(state: _State) -> Array:
        return (state[0].status == Status.RUNNING) & (state[-1] <= steps)

    def attempt(state: _State) -> _State:
        run, error, jacobian, kernel, tried = state
        longest = _LONGEST_STEP[size] / jnp.trace(kernel)
        step = jnp.minimum(jnp.minimum(run.step, longest), course.end - run.clock)
        # The first pass stays where it is, to find a Jacobian and with it the fastest time scale.
        primed = tried > 0
        step = jnp.where(primed, step, 0.0)
        guess = pull(course.scales, jacobian, _integrated(kernel, error, step))
        jacobian, kernel = linearise(moved(run.layers, guess, 0.5))
        move = pull(course.scales, jacobian, _integrated(kernel, error, step))
        layers = moved(run.layers, move)
        new_error = residual(phi, course, layers)

        distance = length(move)
        travelled = run.travelled + distance
        miss = length(moved(move, guess, -1.0))
        excess = jnp.where(miss == 0, 0.0, miss / (course.tolerance * travelled))
        excess = jnp.where(jnp.isfinite(excess + new_error.sum()), excess, jnp.inf)
        accepted = primed & (excess <= 1)
        growth = jnp.clip(0.8 * excess**-0.5, 0.2, _MOST_GROWTH)
        # A resumed run keeps its step, even if it has not yet found one small enough to take.
        fresh = 0.5 / jnp.trace(kernel)
        shrinking = (run.evaluations > 1) & (run.step > 0) & (run.step < fresh)
        first_step = jnp.where((run.clock > 0) | shrinking, run.step, fresh)

        settled = (distance <= _NEGLIGIBLE[size] * travelled) & (step >= run.clock / 8)
        fitted = jnp.linalg.norm(new_error) <= _NEGLIGIBLE[size] ** 1.5 * run.initial_error
        # Where no exact fit exists, the residual stands still through the longest step.
        stuck = jnp.linalg.norm(new_error - error) <= _NEGLIGIBLE[size] * run.initial_error
        at_rest = (settled & fitted) | ((size == 8) & (step >= longest) & stuck)
        immobile = (size == 8) & ~primed & (jnp.trace(kernel) == 0)
        extreme = strains_float32(jnp.trace(kernel), run.initial_error)
        unresolved = (run.clock > 4 * longest) | (primed & ~(step > 1e-6 * run.clock))
        status = status_of(
            ((accepted & (at_rest | (step >= course.end - run.clock))) | immobile, Status.FINISHED),
            (extreme | ((size == 4) & unresolved), Status.NEEDS_FLOAT64),
            (~jnp.isfinite(error @ error + jnp.where(primed, 0, kernel.sum())), Status.DIVERGED),
            (run.clock > 64 * longest, Status.STALLED),
        )
        stepped = run._replace(layers=layers, clock=run.clock + step, travelled=travelled)
        run, error = choose(accepted, (stepped, new_error), (run, error))
        run = run._replace(
            step=jnp.where(primed, step * growth, first_step),
            evaluations=run.evaluations + 1,
            status=status,
        )
        return run, error, jacobian, kernel, tried + 1

    error = residual(phi, course, run.layers)
    run = choose(run.clock > 0, run, run._replace(initial_error=jnp.linalg.norm(error)))
    jacobian, kernel = jax.tree.map(jnp.zeros_like, jax.eval_shape(linearise, run.layers))
    start: _State = (run, error, jacobian, kernel, jnp.int32(0))
    return jax.lax.while_loop(unfinished, attempt, start)[0]


def _integrated(kernel: Array, error: Array, time: Array) -> Array:
    """(1 - exp(-time H)) / H error, as a Chebyshev series in w = 1 / (1 + pole time H).

    One Cholesky factor serves every term, at a tenth of the cost of diagonalising H.
    """
    damp = _solver(jnp.eye(len(kernel), dtype=kernel.dtype) + _POLE * time * kernel)

    def clenshaw(carry: tuple[Array, Array], coefficient: Any) -> tuple[tuple[Array, Array], Array]:
        last, before = carry
        damped = damp(last)
        return (coefficient * error + 4 * damped - 2 * last - before, last), 2 * damped - last

    *series, highest = _series(_DEGREE[kernel.dtype.itemsize]).astype(kernel.dtype)
    start = (highest * error, jnp.zeros_like(error))
    (total, _), products = jax.lax.scan(clenshaw, start, np.array(series[::-1]))
    return time * damp(total - products[-1])


def _solver(matrix: Array) -> Callable[[Array], Array]:
    """Multiplies by the inverse of a positive matrix. For a small one, products beat solves."""
    cholesky = functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)
    if len(matrix) > _LARGEST_INVERTED:
        return functools.partial(cho_solve, (cholesky(matrix), True))

    def whitener(matrix: Array) -> Array:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return solve_triangular(cholesky(matrix), identity, lower=True)

    # LAPACK takes a batch one matrix at a time anyway, and this way stays on the task's thread.
    on_cpu = jax.default_backend() == "cpu"
    root = (sequential_vmap(whitener) if on_cpu else whitener)(matrix)
    return lambda vector: (root @ vector) @ root


@functools.cache
def _series(degree: int) -> Floats:
    """Chebyshev coefficients in 2 w - 1 of (1 - exp(-x)) / (x w), exact at x = 0 and infinity."""
    nodes = chebyshev.chebpts2(degree + 1)
    w = (nodes[1:-1] + 1) / 2
    x = (1 / w - 1) / _POLE
    return chebyshev.chebfit(nodes, [_POLE, *(-np.expm1(-x) / (x * w)), 1.0], degree)
