"""Gradient flow in stabilised explicit steps: Runge-Kutta-Chebyshev, of second order.

A step of s stages, each one pass forward and back, is stable up to about s^2 / 2 time constants of
the stiffest direction. So a time costs the square root of plain descent's passes, and no kernel.

An activation's corner makes neurons slide along the rows that sit on it, which long stages
overshoot. That error is of first order, so each `finer` halves the stages' length, down to plain
steps of two stages.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.models.model import Parameters
from widthwise.models.trees import length, moved, select
from widthwise.simulate.trainers.integrator import (
    Integrator,
    Objective,
    Run,
    Sizes,
    Status,
    status_of,
    strains_float32,
    while_running,
)

# With this damping a step leaves at most 0.42 of a stiff mode, and reaches 0.46 (s^2 - 1).
_DAMPING, _REACH = 4.0, 0.46
_GROWTH = 0.35  # the coarsest step over the time so far: a smooth network is then within 0.01
_MARGIN = 1.2  # on the stiffness, which grows as a network learns
_PASSES_A_CHECK = 48
_FIRST_ITERATIONS = 8
# In time constants of the stiffest direction: the longest that each precision follows, and the
# time after which a residual that stands still is taken to have no exact fit.
_LONGEST = {4: 1e7, 8: 1e10}
_NO_FIT = 1e7
_AT_REST = 3e-3
_RIDGE_TIMES = 8.0


class _Stiffness(NamedTuple):
    """A power iteration for the NTK's largest eigenvalue, and the margin to allow on it."""

    vector: Any
    margin: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chebyshev(Integrator):
    """`fineness` multiplies the passes.

    Attributes:
        span: A guess at the whole time, in time constants of the stiffest direction.
        taper: The longest step over the time left. At a corner, long steps make the fit rattle.
    """

    fineness: Any
    span: Any
    taper: Any

    @property
    def most_steps(self) -> float:
        return math.inf

    def blank_memory(self, objective: Objective, start: Parameters) -> _Stiffness:
        # The stiffest direction mostly moves all rows alike.
        return _Stiffness(np.random.default_rng(0).normal(1, 1, objective.y.shape), _MARGIN)

    def typical_steps(self, sizes: Sizes, end: float) -> float:
        return self.fineness * (12 * math.sqrt(self.span) + 4 * math.log1p(self.span) + 4) + 30

    def finer(self) -> "Chebyshev":
        return Chebyshev(2 * self.fineness, self.span, self.taper)

    @property
    def is_finest(self) -> bool:
        """Whether it takes more passes than plain descent in small steps."""
        return self.fineness >= max(math.sqrt(self.span) / 6, 4)

    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        ridge = 0.0 if objective.ridge is None else objective.ridge
        if objective.ridge is not None:
            end = jnp.minimum(end, _RIDGE_TIMES * jnp.sqrt(self.fineness) / ridge)

        def loss(parameters: Parameters) -> tuple[Array, Array]:
            error = jnp.linalg.norm(objective.residual(parameters))
            shift = objective.model.rated(moved(parameters, start, -1.0), -0.5)
            return error, error**2 + (
                0.0 if objective.ridge is None else ridge * length(shift) ** 2
            )

        def attempt(state: Run) -> Run:
            run, (error, before) = state._replace(memory=state.memory[0]), state.memory[1]
            iterations = jnp.where(run.clock > 0, 1, _FIRST_ITERATIONS)
            vector, top = _iterated(objective, run.parameters, run.memory.vector, iterations)
            stiffness = run.memory.margin * (top + ridge)
            step, stages, count = self._plan(stiffness, run.clock, end)
            parameters = jax.lax.fori_loop(
                0, count, lambda _, at: _step(objective, start, at, step, stages), run.parameters
            )
            new_error, after = loss(parameters)
            # The flow never raises the loss, but sliding along corners does so by a little.
            accepted = after <= 1.5 * before + 1e-10 * run.initial_error**2
            elapsed, distance = count * step, length(moved(parameters, run.parameters, -1.0))
            clock, travelled = run.clock + elapsed, run.travelled + distance

            small = _AT_REST / self.fineness
            # At this pace, as much time again would change little.
            settled = distance * clock <= 3 * small * travelled * elapsed
            fitted = settled & (new_error <= small * run.initial_error) & (ridge == 0)
            still = jnp.abs(after - before) * clock <= small * before * elapsed
            at_rest = fitted | (still & (clock * top > _NO_FIT) & (ridge == 0))
            in_float32 = top.dtype == jnp.float32
            too_long = clock * top > _LONGEST[top.dtype.itemsize]
            status = status_of(
                (strains_float32(top, run.initial_error), Status.NEEDS_FLOAT64),
                (~jnp.isfinite(before + top) | (run.memory.margin > 1e6), Status.DIVERGED),
                (
                    (top == 0) | (accepted & (at_rest | (clock >= end * (1 - 1e-6)))),
                    Status.FINISHED,
                ),
                (too_long & in_float32, Status.NEEDS_FLOAT64),
                (too_long, Status.STALLED),
            )
            accepted &= (top > 0) & ~strains_float32(top, run.initial_error)
            margin = jnp.where(
                accepted, jnp.maximum(run.memory.margin * 0.9, _MARGIN), 2 * run.memory.margin
            )
            (parameters, clock, travelled), losses = select(
                accepted,
                ((parameters, clock, travelled), (new_error, after)),
                (run[:3], (error, before)),
            )
            steps = run.steps + count * stages + 2 * iterations
            return Run(
                parameters,
                clock,
                travelled,
                run.initial_error,
                steps,
                status,
                (_Stiffness(vector, margin), losses),
            )

        losses = loss(run.parameters)
        initial_error = jnp.where(run.clock > 0, run.initial_error, losses[0])
        run = run._replace(initial_error=initial_error, memory=(run.memory, losses))
        run = while_running(attempt, run, last)
        return run._replace(memory=run.memory[0])

    def _plan(self, stiffness: Array, clock: Array, end: Array) -> tuple[Array, Array, Array]:
        """The step, its stages, and how many such steps to take before looking again."""

        def stages_for(step: Array) -> Array:
            return jnp.maximum(jnp.sqrt(step * stiffness / _REACH + 1), 2)

        longest = _GROWTH * (clock + 0.7 / stiffness)
        parts = jnp.minimum(self.fineness**2, self.fineness * stages_for(longest) / 2)
        # Several steps even in a short time, and the last of them ends on time.
        step, left = jnp.minimum(longest / parts, end / 2 / self.fineness), end - clock
        tapered = jnp.maximum(self.taper * left, 1 / stiffness)
        parts = jnp.where(tapered < parts * step, 1, parts)
        step = jnp.minimum(step, tapered)
        step = jnp.where(jnp.isfinite(left), left / jnp.maximum(jnp.ceil(left / step), 1), step)
        stages = jnp.ceil(stages_for(step))
        count = jnp.minimum(jnp.minimum(parts, jnp.round(left / step)), _PASSES_A_CHECK / stages)
        usable = (step > 0) & (stages < 1e6)
        count = jnp.where(usable, jnp.maximum(count, 1), 0).astype(jnp.int32)
        return jnp.where(usable, step, 0), jnp.where(usable, stages, 2).astype(jnp.int32), count


def _iterated(
    objective: Objective, parameters: Parameters, vector: Array, iterations: Array
) -> tuple[Array, Array]:
    def iterate(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        image = objective.ntk_times(parameters, state[0] / jnp.linalg.norm(state[0]))
        size = jnp.linalg.norm(image)
        return jnp.where((size > 0) & (size < jnp.inf), image / size, state[0]), size

    return jax.lax.fori_loop(0, iterations, iterate, (vector, jnp.zeros((), vector.dtype)))


def _step(
    objective: Objective, start: Parameters, origin: Parameters, step: Array, stages: Array
) -> Parameters:
    """Stage j is at origin + D_j, with the three-term recurrence of the Chebyshev polynomials T_j:

    D_j / b_j = 2 (w0 D_(j-1) + w1 h (F_(j-1) - a_(j-1) F_0)) / b_(j-1) - D_(j-2) / b_(j-2)

    where F is the velocity, b_j = T_j'' / T_j'^2 and a_j = 1 - b_j T_j, all at w0.
    """
    excess = _DAMPING / stages.astype(jnp.float64) ** 2
    w0, sinh = 1 + excess, jnp.sqrt(excess * (2 + excess))

    def derivatives(j: Array) -> tuple[Array, Array, Array]:
        angle = j * jnp.arcsinh(sinh)
        value, slope = jnp.cosh(angle), j * jnp.sinh(angle) / sinh
        return value, slope, (j * (j * value) - w0 * slope) / sinh**2

    def b(j: Array) -> Array:
        _, slope, curvature = derivatives(jnp.maximum(j, 2))
        return curvature / slope**2

    _, slope, curvature = derivatives(stages)
    reach = step * slope / curvature

    def stage(j: Array, state: tuple) -> tuple:
        last, before, first = state
        _, velocity = objective.velocity(moved(origin, last), start)
        first = select(j == 1, velocity, first)
        ratio = 2 * b(j) / b(j - 1)
        own = jnp.where(j == 1, b(j), ratio) * reach
        offset = jnp.where(j == 1, 0, b(j - 1) * derivatives(j - 1)[0] - 1)
        shares = jnp.array([w0 * ratio, -b(j) / b(j - 2), own, own * offset], step.dtype)

        def combine(*terms: Array) -> Any:
            return sum(share * term for share, term in zip(shares, terms, strict=True))

        return jax.tree.map(combine, last, before, velocity, first), last, first

    zeros = jax.tree.map(jnp.zeros_like, origin)
    return moved(origin, jax.lax.fori_loop(1, stages + 1, stage, (zeros, zeros, zeros))[0])
