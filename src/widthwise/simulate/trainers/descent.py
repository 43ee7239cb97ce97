"""Gradient descent and direct optimisation, whose steps are exact by definition."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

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
    while_running,
)

_CONVERGED = 1e-6
_BLOWN_UP = 1e8
_FINEST_FLOAT32_STEP = 1e-5
_FLOAT32_STEPS = 2000  # rounding adds up over the steps
_MOST_STEPS = 300_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Descent(Integrator):
    """`steps` steps of size `rate`; the clock counts them."""

    rate: Any
    steps: Any

    in_step = True

    @property
    def suits_float32(self) -> bool:
        return self.steps <= _FLOAT32_STEPS

    @property
    def most_steps(self) -> float:
        return _MOST_STEPS if self.steps == math.inf else self.steps + 2

    def blank_memory(self, objective: Objective, start: Parameters) -> None:
        return None

    def typical_steps(self, sizes: Sizes, end: float) -> float:
        return 200 * sizes.rows if end == math.inf else end + 1

    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        finest_step = _FINEST_FLOAT32_STEP * length(start)

        def descend(run: Run) -> Run:
            error, velocity = objective.velocity(run.parameters, start)
            size, distance = jnp.linalg.norm(error), self.rate * length(velocity)
            initial_error = jnp.where(run.clock == 0, size, run.initial_error)
            # At this pace, as many steps again would change nothing.
            at_rest = distance * (run.clock + 1) <= _CONVERGED * run.travelled
            ended = at_rest | (run.clock >= end)
            # A first step that float32 would round away, or cannot hold, is left to float64.
            too_fine = (size.dtype == jnp.float32) & (distance < finest_step)
            handed_over = (run.clock == 0) & (too_fine | strains_float32(size, distance))
            diverged = ~(size <= jnp.where(ended, 1 + 1e-5, _BLOWN_UP) * initial_error)
            status = status_of(
                (handed_over, Status.NEEDS_FLOAT64),
                (diverged, Status.DIVERGED),
                (ended, Status.FINISHED),
            )
            stepped = (
                moved(run.parameters, velocity, self.rate),
                run.clock + 1,
                run.travelled + distance,
            )
            parameters, clock, travelled = select(ended | handed_over, run[:3], stepped)
            return Run(parameters, clock, travelled, initial_error, run.steps + 1, status, None)

        return while_running(descend, run, last)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Newton(Integrator):
    """Solves f(start + J^T u) = y for u, with J the initial Jacobian, by damped Newton steps."""

    most_steps: float = field(default=60, metadata={"static": True})

    @property
    def suits_float32(self) -> bool:
        return False

    def blank_memory(self, objective: Objective, start: Parameters) -> float:
        """The share of the next step to take."""
        return 1.0

    def typical_steps(self, sizes: Sizes, end: float) -> float:
        return 8

    def step_work(self, sizes: Sizes) -> float:
        return kernel_step_work(sizes, 40)

    def floats(self, sizes: Sizes) -> float:
        return kernel_step_floats(sizes)

    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        initial, (_, pull) = (
            objective.model.tangent(start, objective.x),
            objective.linearised(start),
        )

        def newton(run: Run) -> Run:
            error, share = objective.residual(run.parameters).ravel(), run.memory
            kernel = objective.ntk(objective.model.tangent(run.parameters, objective.x), initial)
            move = pull(jnp.linalg.lstsq(kernel, error, rcond=1e-13)[0])
            parameters, distance = moved(run.parameters, move, share), length(move)
            better = jnp.linalg.norm(objective.residual(parameters)) < jnp.linalg.norm(error)
            stepped = run._replace(
                parameters=parameters, travelled=run.travelled + share * distance
            )
            run = select(better, stepped, run)
            status = status_of(
                (~jnp.isfinite(distance), Status.DIVERGED),
                (distance <= _CONVERGED * run.travelled, Status.FINISHED),
            )
            share = jnp.where(better, jnp.minimum(2 * share, 1.0), share / 4)
            return run._replace(steps=run.steps + 1, status=status, memory=share)

        return while_running(newton, run, last)
