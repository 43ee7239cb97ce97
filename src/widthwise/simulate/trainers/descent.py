"""Gradient descent and direct optimisation."""

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.networks.activations import Activation
from widthwise.simulate.layers import Stack, length, moved, pull, tangent, tangent_kernel
from widthwise.simulate.trainers.course import (
    Course,
    Run,
    Status,
    choose,
    residual,
    status_of,
    strains_float32,
)

_CONVERGED = 1e-6
_BLOWN_UP = 1e8
_FINEST_FLOAT32_STEP = 1e-5


def advance_descent(phi: Activation, course: Course, run: Run, steps: Array) -> Run:
    """Take at most `steps` more steps of gradient descent."""
    rates, last = course.scales, run.evaluations + steps
    finest_step = _FINEST_FLOAT32_STEP * length(run.layers)

    def descend(run: Run) -> Run:
        error, pull_back = jax.vjp(lambda layers: residual(phi, course, layers), run.layers)
        (gradient,) = pull_back(-course.rate * error)
        move = [Stack(rates.weight_rate * w, rates.bias_rate * b) for w, b in gradient]
        size, distance = jnp.linalg.norm(error), length(move)
        initial_error = jnp.where(run.clock == 0, size, run.initial_error)
        # At this pace, as many steps again would change nothing.
        at_rest = distance * (run.clock + 1) <= _CONVERGED * run.travelled
        ended = at_rest | (run.clock >= course.end)
        # A first step that float32 would round away, or cannot hold, is left to float64.
        too_fine = (size.dtype == jnp.float32) & (distance < finest_step)
        handed_over = (run.clock == 0) & (too_fine | strains_float32(size, distance))
        status = status_of(
            (handed_over, Status.NEEDS_FLOAT64),
            (~(size <= jnp.where(ended, 1 + 1e-5, _BLOWN_UP) * initial_error), Status.DIVERGED),
            (ended, Status.FINISHED),
        )
        stepped = moved(run.layers, move), run.clock + 1, run.travelled + distance
        layers, clock, travelled = choose(
            ended | handed_over, (run.layers, run.clock, run.travelled), stepped
        )
        return Run(layers, clock, run.step, travelled, initial_error, run.evaluations + 1, status)

    return jax.lax.while_loop(
        lambda run: (run.status == Status.RUNNING) & (run.evaluations < last), descend, run
    )


def advance_direct(phi: Activation, course: Course, run: Run, steps: Array) -> Run:
    """Solve f(start + J^T u) = y for u, with J the initial Jacobian, by damped Newton steps.

    Unlike the other algorithms it cannot resume, since only its first call sees the start.
    """
    initial = tangent(phi, course.scales, run.layers, course.x, course.weights)

    def newton(state: tuple[Run, Array]) -> tuple[Run, Array]:
        run, error = state
        jacobian = tangent(phi, course.scales, run.layers, course.x, course.weights)
        kernel = tangent_kernel(course.scales, jacobian, initial)
        move = pull(course.scales, initial, jnp.linalg.lstsq(kernel, error, rcond=1e-13)[0])
        layers = moved(run.layers, move, run.step)
        new_error, distance = residual(phi, course, layers), length(move)
        better = jnp.linalg.norm(new_error) < jnp.linalg.norm(error)
        stepped = run._replace(layers=layers, travelled=run.travelled + run.step * distance)
        run, error = choose(better, (stepped, new_error), (run, error))
        status = status_of(
            (~jnp.isfinite(distance), Status.DIVERGED),
            (distance <= _CONVERGED * run.travelled, Status.FINISHED),
        )
        step = jnp.where(better, jnp.minimum(2 * run.step, 1.0), run.step / 4)
        return run._replace(step=step, evaluations=run.evaluations + 1, status=status), error

    return jax.lax.while_loop(
        lambda state: (state[0].status == Status.RUNNING) & (state[0].evaluations < steps),
        newton,
        (run, residual(phi, course, run.layers)),
    )[0]
