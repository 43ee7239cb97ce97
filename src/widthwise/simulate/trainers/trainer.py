"""Train a batch of real networks to the end, or say why one of them did not get there."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import stop_if_abandoned
from widthwise.core.limits import require_memory
from widthwise.core.repeats import merge_repeats
from widthwise.networks.activations import Activation
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow
from widthwise.networks.mlp import MLP
from widthwise.simulate.layers import (
    Layers,
    Stack,
    finite_widths,
    over_batch,
    parameter_count,
    scales_of,
    tangent,
    tangent_kernel,
)
from widthwise.simulate.trainers.course import Course, Run, Status
from widthwise.simulate.trainers.descent import advance_descent, advance_direct
from widthwise.simulate.trainers.flow import advance_flow
from widthwise.simulate.work import training_step_work

_FLOAT32_TOLERANCE = 1e-4
_FLOW_STEPS = 200  # at a tolerance of 1; the steps shrink as its square root
_DESCENT_STEPS = 300_000
_NEWTON_STEPS = 60
_FLOAT32_STEPS = 2000
_TINY_STEP_WORK = 3e-4
_SECONDS_BETWEEN_CHECKS = 0.5


class Trainer:
    """One data set and one algorithm, ready for any number of networks.

    The first layer moves only within the span of the inputs, so it is trained in that basis.
    """

    def __init__(
        self, net: MLP, x: Floats, y: Floats, algorithm: Algorithm, tolerance: float
    ) -> None:
        self.net, self.algorithm, self.tolerance = net, algorithm, tolerance
        distinct = merge_repeats(x / math.sqrt(x.shape[1]), y.reshape(len(y), -1))
        rows, self.outputs = bucket(len(distinct.x), 4), distinct.y.shape[1]
        self.features = min(x.shape[1], rows)
        require_memory("Training a real network", len(distinct.x), self._floats)
        self.floats = self._floats(rows)
        self.inputs = inputs = pad_to(distinct.x, rows)
        self.basis = None
        if x.shape[1] > rows:
            self.basis, _ = np.linalg.qr(inputs.T)
            inputs = inputs @ self.basis
        self.step_work = training_step_work(net, rows, self.features, self.outputs, algorithm)

        end, rate = math.inf, 0.0
        if isinstance(algorithm, GradientFlow):
            self._advance, end = advance_flow, algorithm.time
            self._most_steps = round(_FLOW_STEPS / math.sqrt(tolerance))
        elif isinstance(algorithm, GradientDescent):
            end, rate = math.inf if algorithm.steps is None else algorithm.steps, algorithm.rate
            self._advance = advance_descent
            self._most_steps = _DESCENT_STEPS if algorithm.steps is None else algorithm.steps + 2
        else:
            self._advance, self._most_steps = advance_direct, _NEWTON_STEPS
        # Rounding adds up over the steps of descent, and Newton's method needs every digit.
        short = self._advance is advance_flow or end <= _FLOAT32_STEPS
        self.starts_in_float32 = short and tolerance >= _FLOAT32_TOLERANCE
        targets, weights = pad_to(distinct.y, rows), pad_to(np.sqrt(distinct.counts), rows)
        self.course = Course(scales_of(net), inputs, targets, weights, end, rate, tolerance)

    def _floats(self, rows: int) -> float:
        size, neurons = rows * self.outputs, sum(finite_widths(self.net))
        kernels = 0 if isinstance(self.algorithm, GradientDescent) else 8 * size**2
        parameters = parameter_count(self.net, self.features, self.outputs)
        return 2 * (kernels + 6 * (size + rows) * neurons + 12 * parameters)

    @in_float64
    def train(self, initial: Layers, wanted: int, budget: float = math.inf) -> tuple[Layers, float]:
        """Train the first `wanted` networks of a batch; return its weights and the work done.

        The first layer of the result is in the inputs' basis: `restored` completes it.
        """
        start = self._reduced(initial)
        count = len(start[0].weight)
        zeros, counters = np.zeros(count), np.zeros(count, np.int32)
        status = np.where(np.arange(count) < wanted, Status.RUNNING, Status.FINISHED)
        run = Run(start, zeros, zeros + 1, zeros, zeros, counters, status)
        in_float32 = 0
        if self.starts_in_float32:
            run = self._run(run, start, np.float32, budget)
            in_float32 = run.evaluations.sum()
        if (unfinished := run.status != Status.FINISHED).any():
            run = self._run(
                run._replace(status=run.status * ~unfinished), start, np.float64, budget
            )
        return run.layers, self.step_work * float(2 * run.evaluations.sum() - in_float32) / 2

    def restored(self, initial: Layers, trained: Layers) -> Layers:
        """Trained weights that take any input; outside the span, they are the initial ones."""
        if self.basis is None:
            return trained
        change = trained[0].weight - self.basis.T @ initial[0].weight
        return [Stack(initial[0].weight + self.basis @ change, trained[0].bias), *trained[1:]]

    def _reduced(self, layers: Layers) -> Layers:
        if self.basis is None:
            return layers
        return [Stack(self.basis.T @ layers[0].weight, layers[0].bias), *layers[1:]]

    def _run(self, run: Run, start: Layers, dtype: type, budget: float) -> Run:
        """Advance in short calls, since compiled code cannot be interrupted."""
        course, run = _in_precision((self.course, run), dtype)
        steps = max(6, round(_SECONDS_BETWEEN_CHECKS / self.step_work / len(run.clock)))
        if self._advance is advance_direct:
            steps = self._most_steps
        steps = min(steps, self._most_steps)
        # Tiny networks share the cost of starting each operation. In float64 few may be left.
        together = dtype is np.float32 and self.step_work < _TINY_STEP_WORK
        advance = functools.partial(_advance_all, self._advance, self.net.phi, together, course)
        while True:
            stop_if_abandoned()
            run = jax.device_get(advance(run, steps))
            running = run.status == Status.RUNNING
            exhausted = running & (run.evaluations >= self._most_steps)
            if (failed := exhausted | np.isin(run.status, (Status.DIVERGED, Status.STALLED))).any():
                culprit = jax.tree.map(operator.itemgetter(np.argmax(failed)), (run, start))
                raise OutOfRange(self._failure(*culprit))
            if not running.any():
                return run
            if self.step_work * run.evaluations.sum() / 2 > budget:
                raise OutOfRange(
                    "Training real networks takes far more steps than the budget allows: "
                    "call the simulator yourself without one, or train for a shorter time."
                )

    def _failure(self, run: Run, start: Layers) -> str:
        diverged = run.status == Status.DIVERGED
        if isinstance(self.algorithm, GradientDescent):
            kernel = _kernel(self.net.phi, *_in_precision((self.course, start), np.float64))
            if np.isfinite(kernel).all():
                outcome = "diverged" if diverged else f"did not converge in {run.clock:,.0f} steps"
                return (
                    f"A network {outcome} under gradient descent with rate "
                    f"{self.algorithm.rate:g}. At its start, rates below "
                    f"{2 / np.linalg.eigvalsh(kernel)[-1]:.3g} were stable: choose a rate well "
                    "under that and a number of steps, or use GradientFlow()."
                )
        if diverged:
            return "A network diverged: its values overflow. Rescale the data or the variances."
        if isinstance(self.algorithm, GradientFlow):
            return (
                f"A network did not converge under gradient flow: it was still moving at time "
                f"{run.clock:.3g}, after {run.evaluations:,} steps. Train for a shorter time, with "
                "GradientFlow(time=...), or use a wider network."
            )
        return (
            "Direct optimisation did not converge: a network has no exact fit near its start. "
            "Use a wider network, fewer rows or GradientFlow(time=...)."
        )


def _in_precision(tree: Any, dtype: type) -> Any:
    def convert(leaf: Any) -> np.ndarray:
        is_counter = np.asarray(leaf).dtype.kind == "i" and np.ndim(leaf) > 0
        with np.errstate(over="ignore"):
            return np.asarray(leaf, np.int32 if is_counter else dtype)

    return jax.tree.map(convert, tree)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_all(
    advance: Callable[..., Run],
    phi: Activation,
    together: bool,
    course: Course,
    runs: Run,
    steps: Array,
) -> Run:
    return over_batch(lambda run: advance(phi, course, run, steps), runs, together)


@functools.partial(jax.jit, static_argnums=0)
def _kernel(phi: Activation, course: Course, layers: Layers) -> Array:
    jacobian = tangent(phi, course.scales, layers, course.x, course.weights)
    return tangent_kernel(course.scales, jacobian, jacobian)
