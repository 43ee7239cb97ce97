"""Gradient flow of a smooth network, in steps that grow geometrically however stiff it is.

With the Jacobian J frozen, and H = J J^T, the flow from a residual r has the exact solution

    move(t) = J^T (1 - exp(-t H)) / H r.

A step takes J at its own midpoint, which it predicts with the previous step's J. That is of second
order, stable at any step size, and exact for a network that is linear in its parameters.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular
from numpy.polynomial import chebyshev

from widthwise.core.arrays import Floats, default_device
from widthwise.models.model import Parameters
from widthwise.models.trees import length, moved, select
from widthwise.simulate.trainers.integrator import (
    Integrator,
    Objective,
    Run,
    Sizes,
    Status,
    kernel_step_floats,
    kernel_step_work,
    status_of,
    strains_float32,
)

_MOST_STEPS = 200  # at a tolerance of 1; the steps shrink as its square root
_POLE = 0.125
_LARGEST_INVERTED = 256
_MOST_GROWTH = 4.0
# By bytes a number: the longest step, in units of 1 / trace(H), that rounding does not spoil; the
# degree of the series for the exponential; and the relative size of what counts as nothing.
_LONGEST_STEP = {4: 3e5, 8: 1e10}
_DEGREE = {4: 8, 8: 18}
_NEGLIGIBLE = {4: 1e-3, 8: 1e-5}

_State = tuple[Run, Array, Parameters, Array, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExponentialMidpoint(Integrator):
    """`tolerance` is the error allowed in one step, over the distance travelled."""

    tolerance: Any

    in_step = True

    @property
    def most_steps(self) -> float:
        return _MOST_STEPS / math.sqrt(self.tolerance)

    def blank_memory(self, objective: Objective, start: Parameters) -> float:
        """The next step."""
        return 1.0

    def typical_steps(self, sizes: Sizes, end: float) -> float:
        steps = 4 + 1.5 * math.log1p(min(end, sizes.rows**2) * sizes.rows)
        return steps * max(math.sqrt(0.05 / self.tolerance), 1)

    def step_work(self, sizes: Sizes) -> float:
        return kernel_step_work(sizes, 2)

    def floats(self, sizes: Sizes) -> float:
        return kernel_step_floats(sizes)

    def finer(self) -> "ExponentialMidpoint":
        return ExponentialMidpoint(self.tolerance / 4)

    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        size = objective.x.dtype.itemsize

        def unfinished(state: _State) -> Array:
            return (state[0].status == Status.RUNNING) & (state[0].steps < last)

        def attempt(state: _State) -> _State:
            run, error, midpoint, kernel, primed = state
            longest = _LONGEST_STEP[size] / jnp.trace(kernel)
            step = jnp.minimum(jnp.minimum(run.memory, longest), end - run.clock)
            # The first pass stays where it is, to find a Jacobian and the fastest time scale.
            step = jnp.where(primed, step, 0.0)
            guess = objective.linearised(midpoint)[1](_integrated(kernel, error, step))
            midpoint = moved(run.parameters, guess, 0.5)
            jacobian = objective.model.tangent(midpoint, objective.x)
            kernel = objective.ntk(jacobian, jacobian)
            move = objective.linearised(midpoint)[1](_integrated(kernel, error, step))
            parameters = moved(run.parameters, move)
            new_error = objective.residual(parameters).ravel()

            distance = length(move)
            travelled = run.travelled + distance
            miss = length(moved(move, guess, -1.0))
            excess = jnp.where(miss == 0, 0.0, miss / (self.tolerance * travelled))
            excess = jnp.where(jnp.isfinite(excess + new_error.sum()), excess, jnp.inf)
            accepted = primed & (excess <= 1)
            growth = jnp.clip(0.8 * excess**-0.5, 0.2, _MOST_GROWTH)
            # A resumed run keeps its step, even if it has not yet found one small enough to take.
            fresh = 0.5 / jnp.trace(kernel)
            shrinking = (run.steps > 1) & (run.memory > 0) & (run.memory < fresh)
            first_step = jnp.where((run.clock > 0) | shrinking, run.memory, fresh)

            settled = (distance <= _NEGLIGIBLE[size] * travelled) & (step >= run.clock / 8)
            fitted = jnp.linalg.norm(new_error) <= _NEGLIGIBLE[size] ** 1.5 * run.initial_error
            # Where no exact fit exists, the residual stands still through the longest step.
            stuck = jnp.linalg.norm(new_error - error) <= _NEGLIGIBLE[size] * run.initial_error
            at_rest = (settled & fitted) | ((size == 8) & (step >= longest) & stuck)
            immobile = (size == 8) & ~primed & (jnp.trace(kernel) == 0)
            extreme = strains_float32(jnp.trace(kernel), run.initial_error)
            unresolved = (run.clock > 4 * longest) | (primed & ~(step > 1e-6 * run.clock))
            arrived = accepted & (step >= end - run.clock)
            status = status_of(
                (arrived | (accepted & at_rest) | immobile, Status.FINISHED),
                (extreme | ((size == 4) & unresolved), Status.NEEDS_FLOAT64),
                (
                    ~jnp.isfinite(error @ error + jnp.where(primed, 0, kernel.sum())),
                    Status.DIVERGED,
                ),
                (run.clock > 64 * longest, Status.STALLED),
            )
            stepped = run._replace(
                parameters=parameters, clock=run.clock + step, travelled=travelled
            )
            run, error = select(accepted, (stepped, new_error), (run, error))
            run = run._replace(
                memory=jnp.where(primed, jnp.where(arrived, run.memory, step * growth), first_step),
                steps=run.steps + 1,
                status=status,
            )
            return run, error, midpoint, kernel, jnp.array(True)

        error = objective.residual(run.parameters).ravel()
        run = select(run.clock > 0, run, run._replace(initial_error=jnp.linalg.norm(error)))
        kernel = jnp.zeros((len(error),) * 2, error.dtype)
        state: _State = run, error, run.parameters, kernel, jnp.array(False)
        return jax.lax.while_loop(unfinished, attempt, state)[0]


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
    on_cpu = default_device().platform == "cpu"
    root = (sequential_vmap(whitener) if on_cpu else whitener)(matrix)
    return lambda vector: (root @ vector) @ root


@functools.cache
def _series(degree: int) -> Floats:
    """Chebyshev coefficients in 2 w - 1 of (1 - exp(-x)) / (x w), exact at x = 0 and infinity."""
    nodes = chebyshev.chebpts2(degree + 1)
    w = (nodes[1:-1] + 1) / 2
    x = (1 / w - 1) / _POLE
    return chebyshev.chebfit(nodes, [_POLE, *(-np.expm1(-x) / (x * w)), 1.0], degree)
