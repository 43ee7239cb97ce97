"""Train a batch of real networks to the end, or say why one of them did not get there."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.executors import stop_if_abandoned
from widthwise.core.limits import require_memory
from widthwise.core.linalg import largest_eigenvalue
from widthwise.core.repeats import DistinctRows, merge_repeats
from widthwise.models.function import FunctionModel
from widthwise.models.layered import LayeredModel, Stack, in_own_span
from widthwise.models.trees import entry, over_batch
from widthwise.networks.activations import has_corner
from widthwise.networks.algorithms import (
    Algorithm,
    DirectOptimization,
    GradientDescent,
    GradientFlow,
)
from widthwise.networks.network import Network
from widthwise.simulate.trainers.chebyshev import Chebyshev
from widthwise.simulate.trainers.descent import Descent, Newton
from widthwise.simulate.trainers.exponential import ExponentialMidpoint
from widthwise.simulate.trainers.integrator import Integrator, Objective, Run, Sizes, Status

FINEST = 32.0  # explicit steps are then as short as plain descent's, or shorter
_TOLERANCE, _FLOAT32_TOLERANCE = 0.05, 1e-4
_TIME_CONSTANTS = 6  # of the slowest mode, until a network is at rest
_TINY_STEP_WORK = 3e-4
_SECONDS_BETWEEN_CHECKS = 0.5
# The NTK's condition number for each row, on ordinary tables: with corners, and without.
_CONDITION = {True: 50, False: 5000}


class Unfinished(OutOfRange):
    """A network diverged or stalled, which other steps may avoid."""


class Trained(NamedTuple):
    """A batch of networks at each stop; every array starts with (stops, networks).

    Attributes:
        weights: The first layer is in the inputs' basis: `Trainer.restored` completes it.
        extras: What else the integrator gives, if anything.
    """

    weights: list[Stack]
    extras: Any
    work: float


class Given(NamedTuple):
    """Any model, with what a `Trainer` would read off a `Network`. It is trained in float64.

    Attributes:
        sizes: On the distinct rows, which are not padded: zeros may be outside its domain.
        stiffness: A guess at the NTK's largest eigenvalue.
    """

    model: Any
    sizes: Sizes
    has_corner: bool
    stiffness: float


class Trainer:
    """One data set and one algorithm, ready for any number of networks.

    Attributes:
        stops: The readings of the integrator's clock at which the networks are wanted.
        inputs: The distinct rows, padded.
    """

    def __init__(
        self,
        net: Network | Given,
        x: Floats,
        y: Floats,
        algorithm: Algorithm,
        ridge: float = 0.0,
        earlier: Sequence[float] = (),
        tolerance: float = _TOLERANCE,
    ) -> None:
        """`earlier` are further times of gradient flow, and `tolerance` is that of its steps."""
        self.algorithm, self._tolerance = algorithm, tolerance
        self._rough = tolerance >= _FLOAT32_TOLERANCE and not isinstance(net, Given)
        distinct = merge_repeats(x, y.reshape(len(y), -1))
        self.distinct, self.inputs, self._size = len(distinct.x), distinct.x, 0
        self._basis: Floats | None = None
        given, reduced = (net, distinct.x) if isinstance(net, Given) else self._of(net, distinct)
        self.model, self.sizes, self.has_corner, stiffness = given
        fastest, rows = stiffness or 1.0, self.sizes.rows
        weights = pad_to(np.sqrt(distinct.counts), rows)[:, None]
        targets = pad_to(distinct.y, rows)
        self.objective = Objective(self.model, reduced, targets, weights, ridge or None)
        self.integrator: Integrator
        if isinstance(algorithm, DirectOptimization):
            if ridge:
                raise InvalidInput("Direct optimisation is an exact fit, so it takes no ridge.")
            self.integrator, self.stops = Newton(), [math.inf]
        elif isinstance(algorithm, GradientDescent):
            self.stops = [math.inf if algorithm.steps is None else algorithm.steps]
            self.integrator = Descent(algorithm.rate, self.stops[0])
        else:
            self.stops = [*earlier, algorithm.time]
        self.expect(fastest / (_CONDITION[self.has_corner] * len(x)), fastest)

    def expect(self, slowest: float, fastest: float) -> None:
        """Choose the flow's steps for an NTK with these eigenvalues; only their cost depends on it.

        Corners and a ridge need explicit steps.
        """
        self.guessed_stiffness = fastest
        if isinstance(self.algorithm, GradientFlow):
            ridge, finest = self.objective.ridge, FINEST if self.has_corner else math.inf
            fineness = min(max(math.sqrt(_TOLERANCE / self._tolerance), 1.0), finest)
            span = fastest * min(self.algorithm.time, _TIME_CONSTANTS / (ridge or slowest))
            choices: list[Integrator] = [Chebyshev(fineness, span, 0.3 if self.has_corner else 1.0)]
            if not (self.has_corner or ridge):
                choices.append(ExponentialMidpoint(self._tolerance))
            self.integrator = min(choices, key=self._work)

    def using(self, integrator: Integrator, stops: list[float] | None = None) -> Self:
        """A copy that takes other steps."""
        other = copy.copy(self)
        other.integrator, other.stops = integrator, stops or self.stops
        return other

    @property
    def floats(self) -> float:
        """The memory for training one network."""
        return self.integrator.floats(self.sizes) + 4 * self._size

    @property
    def work(self) -> float:
        """A guess at the work of training one network."""
        return self._work(self.integrator)

    def require_room(self) -> None:
        """Refuse a job of which not even one network fits in memory."""

        def floats(rows: int) -> float:
            return self.integrator.floats(self.sizes._replace(rows=rows)) + 4 * self._size

        require_memory("Training a real network", self.distinct, floats)

    @in_float64
    def train(self, initial: list[Stack], wanted: int, budget: float = math.inf) -> Trained:
        """Train the first `wanted` networks of a batch, unless that takes over `budget`."""
        start = self.reduced(initial)
        count = len(jax.tree.leaves(start)[0])
        blank = self.integrator.blank_memory(self.objective, entry(start, 0))
        memory = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), blank)
        zeros, counters = np.zeros(count), np.zeros(count, np.int32)
        fresh = np.where(np.arange(count) < wanted, Status.RUNNING, Status.FINISHED)
        run = Run(start, zeros, zeros, zeros, counters, fresh, memory)
        dtype: type = np.float32 if self._rough and self.integrator.suits_float32 else np.float64
        results, work = [], 0.0
        for stop, end in enumerate(self.stops):
            run, work = self._run(run._replace(status=fresh), start, end, dtype, work, budget)
            if (unfinished := run.status != Status.FINISHED).any():
                run, dtype = run._replace(status=run.status * ~unfinished), np.float64
                run, work = self._run(run, start, end, dtype, work, budget)
            results.append(self._result(run, end, stop, dtype))
        weights, extras = jax.tree.map(lambda *leaves: np.stack(leaves), *results)
        return Trained(weights, extras, work)

    def reduced(self, weights: list[Stack]) -> list[Stack]:
        """Weights whose first layer reads the inputs in their own basis."""
        if self._basis is None:
            return weights
        return [Stack(self._basis.T @ weights[0].weight, weights[0].bias), *weights[1:]]

    def restored(self, initial: list[Stack], trained: list[Stack]) -> list[Stack]:
        """Trained weights that take any input; outside the span, they are the initial ones."""
        if self._basis is None:
            return trained
        change = trained[0].weight - self._basis.T @ initial[0].weight
        return [Stack(initial[0].weight + self._basis @ change, trained[0].bias), *trained[1:]]

    @in_float64
    def stiffness(self, weights: list[Stack], basis: Floats | None = None) -> float:
        """The largest eigenvalue of the NTK at these `reduced` weights, or of basis^T NTK basis."""
        objective, weights = jax.device_put(_in_precision((self.objective, weights), np.float64))
        columns = len(self.inputs) if basis is None else basis.shape[1]

        def apply(vector: Floats) -> Floats:
            force = vector.reshape(columns, -1)
            image = _ntk_times(objective, weights, force if basis is None else basis @ force)
            return np.ravel(image if basis is None else basis.T @ np.asarray(image))

        return largest_eigenvalue(apply, columns * self.sizes.outputs, steps=8)

    def _of(self, net: Network, distinct: DistinctRows) -> tuple[Given, Floats]:
        """The network's model, and the padded rows as its reduced first layer reads them."""
        outputs, rows = distinct.y.shape[1], bucket(self.distinct, 4)
        model = LayeredModel.of(net, distinct.x.shape[1:], outputs)
        self.inputs, self._size = pad_to(distinct.x, rows), model.size
        reduced, self._basis = in_own_span(model, self.inputs)
        unseen = (self.inputs[0].size - reduced[0].size) * model.stacks[0][1].fan_out
        maps = sum(count for count, _ in model.stacks)
        sizes = Sizes(
            rows, outputs, model.size - unseen, model.products - unseen, model.values, maps
        )
        # On standardised rows each layer adds about its rates to the NTK, and a third is shared.
        rates = sum(count * (each.weight_rate + each.bias_rate) for count, each in model.stacks)
        stiffness = float(np.sum(distinct.counts)) * rates * model.output_scale**2 / 3
        return Given(model, sizes, any(map(has_corner, net.activations)), stiffness), reduced

    def _work(self, integrator: Integrator) -> float:
        steps = integrator.typical_steps(self.sizes, self.stops[-1]) + len(self.stops) - 1
        return steps * integrator.step_work(self.sizes) / (1 + integrator.suits_float32)

    def _run(
        self, run: Run, start: list[Stack], end: float, dtype: type, work: float, budget: float
    ) -> tuple[Run, float]:
        """Advance in short calls, since compiled code cannot be interrupted."""
        step_work = self.integrator.step_work(self.sizes) * np.dtype(dtype).itemsize / 8
        most_steps = self.integrator.most_steps + 4 * len(self.stops)
        steps = min(max(6, _SECONDS_BETWEEN_CHECKS / step_work / len(run.clock)), most_steps)
        # Tiny networks share the cost of starting each operation. In float64 few may be left.
        together = self.integrator.in_step and dtype is np.float32 and step_work < _TINY_STEP_WORK
        fixed = jax.device_put(_in_precision((self.integrator, self.objective, start, end), dtype))
        run = _in_precision(run, dtype)
        while True:
            stop_if_abandoned()
            before, run = int(np.sum(run.steps)), _advance_all(together, *fixed, run, int(steps))
            status, taken = jax.device_get((run.status, run.steps))
            work += step_work * (int(taken.sum()) - before)
            running = status == Status.RUNNING
            failed = np.isin(status, (Status.DIVERGED, Status.STALLED))
            if (failed := failed | (running & (taken >= most_steps))).any():
                culprit = entry(jax.device_get((run, start)), np.argmax(failed))
                raise Unfinished(self._failure(*culprit))
            if not running.any():
                return jax.device_get(run), work
            if work > budget:
                raise OutOfRange(
                    "Training real networks takes far more steps than the budget allows: "
                    "raise the budget, or train for a shorter time."
                )

    def _result(self, run: Run, end: float, stop: int, dtype: type) -> tuple[list[Stack], Any]:
        if type(self.integrator).result is Integrator.result:  # nothing to compile
            return run.parameters, None
        fixed = _in_precision((self.integrator, self.objective, end), dtype)
        return jax.device_get(_results(*fixed, run, stop))

    def _failure(self, run: Run, start: list[Stack]) -> str:
        diverged = run.status == Status.DIVERGED
        if isinstance(self.integrator, Descent) and math.isfinite(top := self.stiffness(start)):
            outcome = "diverged" if diverged else f"did not converge in {run.clock:,.0f} steps"
            return (
                f"A network {outcome} under gradient descent with rate {self.integrator.rate:g}. "
                f"At its start, rates below {2 / top:.3g} were stable: choose a rate well under "
                "that and a number of steps, or use GradientFlow()."
            )
        if diverged:
            return "A network diverged: its values overflow. Rescale the data or the variances."
        if isinstance(self.integrator, Newton):
            return (
                "Direct optimisation did not converge: a network has no exact fit near its start. "
                "Use a wider network, fewer rows or GradientFlow(time=...)."
            )
        return (
            f"A network did not converge under gradient flow: it was still moving at time "
            f"{run.clock:.3g}, after {run.steps:,} steps. Train for a shorter time, with "
            "GradientFlow(time=...), or use a wider network."
        )


def _in_precision(tree: Any, dtype: type) -> Any:
    def is_users(node: Any) -> bool:
        """Its own arrays may be masks, indices or keys."""
        return isinstance(node, FunctionModel)

    def convert(leaf: Any) -> Any:
        if is_users(leaf):
            return leaf
        is_counter = np.asarray(leaf).dtype.kind == "i" and np.ndim(leaf) > 0
        with np.errstate(over="ignore"):
            return np.asarray(leaf, np.int32 if is_counter else dtype)

    return jax.tree.map(convert, tree, is_leaf=is_users)


@functools.partial(bounded_jit, static_argnums=0)
def _advance_all(
    together: bool,
    integrator: Integrator,
    objective: Objective,
    starts: list[Stack],
    end: Array,
    runs: Run,
    steps: Array,
) -> Run:
    def advance(network: tuple[list[Stack], Run]) -> Run:
        return integrator.advance(objective, *network, end, network[1].steps + steps)

    return over_batch(advance, (starts, runs), together)


@bounded_jit
def _results(
    integrator: Integrator, objective: Objective, end: Array, runs: Run, stop: Array
) -> Any:
    return over_batch(lambda run: integrator.result(objective, run, end, stop), runs)


_ntk_times = bounded_jit(Objective.ntk_times)
