"""What every way of taking steps reads, the state that it advances, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.core.work import nominal_seconds
from widthwise.models.model import Model, Parameters
from widthwise.models.tangent import Tangent, tangent_kernel
from widthwise.models.trees import moved


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    NEEDS_FLOAT64 = 2
    DIVERGED = 3
    STALLED = 4


class Objective(NamedTuple):
    """Half the summed squared error, plus half of `ridge` times the squared distance travelled.

    Attributes:
        x: The distinct rows, padded.
        y: Their mean targets, (rows, outputs).
        weights: (rows, 1), the square root of each row's count; 0 on padding.
    """

    model: Model
    x: Any
    y: Any
    weights: Any
    ridge: Any

    def residual(self, parameters: Parameters) -> Array:
        """y - f, weighted."""
        return self.weights * (self.y - self.model(parameters, self.x))

    def linearised(self, parameters: Parameters) -> tuple[Array, Callable[[Array], Parameters]]:
        """The residual, and how a force of its shape moves the parameters."""
        outputs, pull_back = self.model.with_pull_back(parameters, self.x)

        def pull(force: Array) -> Parameters:
            return pull_back(self.weights * force.reshape(outputs.shape))

        return self.weights * (self.y - outputs), pull

    def velocity(self, parameters: Parameters, start: Parameters) -> tuple[Array, Parameters]:
        """The residual, and the parameters' velocity under gradient flow."""
        residual, pull = self.linearised(parameters)
        if self.ridge is None:
            return residual, pull(residual)
        return residual, moved(pull(residual), moved(parameters, start, -1.0), -self.ridge)

    def ntk_times(self, parameters: Parameters, force: Array) -> Array:
        """The weighted NTK times `force`, with no matrix formed."""
        move = self.linearised(parameters)[1](force)
        return self.weights * self.model.push(parameters, self.x, move)

    def ntk(self, left: Tangent, right: Tangent) -> Array:
        """The weighted NTK, as a matrix on flattened residuals."""
        weights = jnp.broadcast_to(self.weights, self.y.shape).ravel()
        return weights[:, None] * tangent_kernel(left, right).reshape(len(weights), -1) * weights


class Run(NamedTuple):
    """A network part of the way through training.

    Attributes:
        clock: The time, or the number of steps, so far.
        travelled: The length of the path in parameter space.
        initial_error: The length of the first residual.
        steps: How many were tried, in the integrator's own unit.
        memory: What else the integrator carries from step to step.
    """

    parameters: Parameters
    clock: Any
    travelled: Any
    initial_error: Any
    steps: Any
    status: Any
    memory: Any


class Sizes(NamedTuple):
    """What the cost of training depends on.

    Attributes:
        parameters, products, values: Of the model; the last two for one row.
        maps: How many layers of weights it has.
    """

    rows: int
    outputs: int
    parameters: int
    products: int
    values: int
    maps: int


class Integrator(ABC):
    """A way of taking steps. It is a pytree, so one compiled program serves all its settings."""

    # Whether a batch of tiny networks gains by taking its steps together.
    in_step: ClassVar[bool] = False
    # The error that two finenesses may share, over the squared distance between their networks.
    hidden_by_strays: ClassVar[float] = 0.0

    @property
    def suits_float32(self) -> bool:
        return True

    @property
    @abstractmethod
    def most_steps(self) -> float:
        """After which a network counts as not converging."""

    @abstractmethod
    def blank_memory(self, objective: Objective, start: Parameters) -> Any:
        """`Run.memory` before the first step."""

    @abstractmethod
    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        """Go on until the clock shows `end`, or `run.steps` reaches `last`."""

    @abstractmethod
    def typical_steps(self, sizes: Sizes, end: float) -> float:
        """A guess at `Run.steps` once the clock shows `end`."""

    def step_work(self, sizes: Sizes) -> float:
        """One step in float64."""
        return pass_work(sizes)

    def floats(self, sizes: Sizes) -> float:
        """The memory that one network needs."""
        return 12 * (sizes.rows * sizes.values + sizes.parameters)

    def finer(self) -> Self | None:
        """The same at twice the cost and at most half the error; None if it has no error."""
        return None

    @property
    def is_finest(self) -> bool:
        """Whether finer steps are not worth trying."""
        return False

    def result(
        self, objective: Objective, run: Run, end: Array, stop: Array
    ) -> tuple[Parameters, Any]:
        """The parameters at the `stop`-th stop, and anything else that predictions need."""
        return run.parameters, None


def pass_work(sizes: Sizes) -> float:
    """One pass forward and back, in float64; fitted to MLPs on 16 to 1,000 rows."""
    numbers = 0.6 * sizes.parameters + sizes.rows * sizes.values
    return nominal_seconds(4 * sizes.rows * sizes.products, numbers, sizes.maps)


def kernel_step_work(sizes: Sizes, factorisations: float) -> float:
    """A step that forms the NTK, and does so many times (rows outputs)^3 operations on it."""
    rows, size = sizes.rows, sizes.rows * sizes.outputs
    width = min(
        sizes.parameters, sizes.values + (sizes.products > sizes.parameters) * sizes.parameters
    )
    flops = (14 * rows + 2 * size) * sizes.products + 2 * (size**2 + rows**2) * width
    numbers = 4 * sizes.parameters + (10 * rows + 2 * size) * width + (7 + sizes.maps) * size**2
    return nominal_seconds(flops + factorisations * size**3, numbers, 2 * sizes.maps + 2)


def kernel_step_floats(sizes: Sizes) -> float:
    size, shared = sizes.rows * sizes.outputs, sizes.products > sizes.parameters
    tangents = 12 * (size + sizes.rows) * sizes.values + 2 * shared * size * sizes.parameters
    return 16 * size**2 + tangents + 24 * sizes.parameters


def while_running(step: Callable[[Run], Run], run: Run, last: Array) -> Run:
    return jax.lax.while_loop(
        lambda run: (run.status == Status.RUNNING) & (run.steps < last), step, run
    )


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
