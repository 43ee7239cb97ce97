"""What every training algorithm reads, and the state that it advances."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.networks.activations import Activation
from widthwise.simulate.layers import Layers, Scales, forward


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    NEEDS_FLOAT64 = 2
    DIVERGED = 3
    STALLED = 4


class Course(NamedTuple):
    """A training problem in arrays of one precision.

    Attributes:
        x: The distinct rows over sqrt(features), padded.
        y: Their mean targets, (rows, outputs).
        weights: The square root of each row's count; 0 on padding.
        end: The time, or the number of steps, at which to stop; it may be infinite.
        rate: The step of gradient descent.
        tolerance: The error allowed in one step of gradient flow, over the distance travelled.
    """

    scales: Scales
    x: Any
    y: Any
    weights: Any
    end: Any
    rate: Any
    tolerance: Any


class Run(NamedTuple):
    """A network part of the way through training.

    Attributes:
        clock: The time, or the number of steps, so far.
        step: The size of the next step, where the algorithm adapts it.
        travelled: The length of the path in parameter space.
        initial_error: The length of the first residual.
        evaluations: How many steps were tried.
    """

    layers: Layers
    clock: Any
    step: Any
    travelled: Any
    initial_error: Any
    evaluations: Any
    status: Any


def residual(phi: Activation, course: Course, layers: Layers) -> Array:
    """y - f, weighted, and indexed as the tangent kernel is."""
    output, _ = forward(phi, course.scales, layers, course.x)
    return ((course.y - output).T * course.weights).ravel()


def status_of(*cases: tuple[Array, Status]) -> Array:
    """The status of the first case that holds."""
    status = jnp.int32(Status.RUNNING)
    for holds, value in reversed(cases):
        status = jnp.where(holds, jnp.int32(value), status)
    return status


def strains_float32(*sizes: Array) -> Array:
    """Whether these are float32 numbers whose squares come near the end of its range."""
    values = jnp.array(sizes)
    return (values.dtype == jnp.float32) & ~(jnp.abs(jnp.log(values)) < 25).all()


def choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
